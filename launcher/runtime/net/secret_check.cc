#include "launcher/runtime/net/secret_check.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>

namespace muster {
namespace {

constexpr char kOpening[] = "muster secret:\n";
constexpr char kEnding[] = ".\n";
constexpr int kAnswerMs = 3000;
constexpr size_t kLongestAnswer = 4096;

std::string AnswerFor(const std::optional<Identity>& identity) {
  return kOpening + (identity ? identity->certificate : "") + kEnding;
}

std::string Ask(const SocketAddress& master) {
  const absl::StatusOr<UniqueFd> socket =
      Connect({master}, absl::Milliseconds(kAnswerMs));
  if (!socket.ok() ||
      send(socket->get(), &kSecretQueryByte, 1, MSG_NOSIGNAL) != 1) {
    return "";
  }
  std::string answer;
  pollfd readable = {.fd = socket->get(), .events = POLLIN};
  while (answer.size() < kLongestAnswer && poll(&readable, 1, kAnswerMs) == 1) {
    std::array<char, kLongestAnswer> bytes{};
    const ssize_t size = recv(socket->get(), bytes.data(), bytes.size(), 0);
    if (size <= 0) break;
    answer.append(bytes.data(), size);
  }
  return answer;
}

}  // namespace

void AnswerSecretQuery(UniqueFd connection,
                       const std::optional<Identity>& identity) {
  // Closing with a byte unread would reset the connection.
  char question = 0;
  recv(connection.get(), &question, 1, MSG_DONTWAIT);
  const std::string answer = AnswerFor(identity);
  send(connection.get(), answer.data(), answer.size(),
       MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::optional<Mismatch> SecretMismatch(const SocketAddress& master,
                                       const std::optional<Identity>& ours) {
  const std::string answer = Ask(master);
  if (!answer.starts_with(kOpening) || !answer.ends_with(kEnding) ||
      answer == AnswerFor(ours)) {
    return std::nullopt;
  }
  if (!ours) return Mismatch::kWeHaveNone;
  return answer == AnswerFor(std::nullopt) ? Mismatch::kMasterHasNone
                                           : Mismatch::kDifferent;
}

std::string Describe(Mismatch mismatch, const std::string& we) {
  if (mismatch == Mismatch::kDifferent) return "has a different secret";
  return mismatch == Mismatch::kWeHaveNone
             ? "needs a secret, and " + we + " has none"
             : "has no secret, but " + we + " has one";
}

}  // namespace muster
