#include "launcher/runtime/tcpstore/store_client.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <string_view>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

constexpr absl::Duration kAnswerTime = absl::Seconds(5);
constexpr size_t kMaxReplyBytes = 256;

constexpr std::string_view kValidate("\x00\xce\xf7\x85\x3c", 5);
constexpr char kCompareSet = 2;
constexpr char kCompareSetBeforeValidate = 1;  // up to PyTorch 2.1

// An old store takes kValidate and the start of the request for a key's length.
// With a key this long, that length exceeds the address space, so the store
// closes the connection instead of allocating it.
constexpr int kKeyBytes = 256;

std::string Sized(const std::string& bytes) {
  const uint64_t size = bytes.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + bytes;
}

absl::StatusOr<std::string> ReadSized(int socket) {
  std::string reply;
  uint64_t size = 0;
  while (reply.size() < sizeof size + size) {
    pollfd readable{.fd = socket, .events = POLLIN};
    if (poll(&readable, 1,
             static_cast<int>(absl::ToInt64Milliseconds(kAnswerTime))) <= 0) {
      return absl::UnavailableError("no PyTorch store answers there");
    }
    std::array<char, kMaxReplyBytes> buffer{};
    const ssize_t count = recv(socket, buffer.data(), buffer.size(), 0);
    if (count <= 0) return absl::AbortedError("it is not a PyTorch store");
    reply.append(buffer.data(), count);
    if (reply.size() >= sizeof size) {
      std::memcpy(&size, reply.data(), sizeof size);
    }
    if (size > kMaxReplyBytes) {
      return absl::UnavailableError("it is not a PyTorch store");
    }
  }
  return reply.substr(sizeof size, size);
}

}  // namespace

absl::StatusOr<std::string> StoreClient::CompareAndSet(
    const std::string& expected, const std::string& desired) {
  const std::string fields = Sized(absl::StrFormat("%-*s", kKeyBytes, key_)) +
                             Sized(expected) + Sized(desired);
  if (socket_.valid()) return Ask(operation_ + fields);

  RETURN_IF_ERROR(Connect());
  operation_ = kCompareSet;
  absl::StatusOr<std::string> value =
      Ask(std::string(kValidate) + operation_ + fields);
  if (!absl::IsAborted(value.status())) return value;

  RETURN_IF_ERROR(Connect());
  operation_ = kCompareSetBeforeValidate;
  return Ask(operation_ + fields);
}

absl::Status StoreClient::Connect() {
  ASSIGN_OR_RETURN(const auto addresses, Resolve(host_, port_));
  ASSIGN_OR_RETURN(socket_, muster::Connect(addresses, kAnswerTime));
  return absl::OkStatus();
}

absl::StatusOr<std::string> StoreClient::Ask(const std::string& request) {
  // It fits an empty send buffer, and a failure shows in the reply.
  send(socket_.get(), request.data(), request.size(), MSG_NOSIGNAL);
  absl::StatusOr<std::string> reply = ReadSized(socket_.get());
  if (!reply.ok()) socket_.Reset();
  return reply;
}

}  // namespace muster
