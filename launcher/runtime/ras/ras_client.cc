#include "launcher/runtime/ras/ras_client.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <istream>
#include <optional>
#include <streambuf>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/ras/ras_address.h"

namespace muster {
namespace {

// A rank takes about 600 bytes in each of its communicators.
constexpr size_t kLongestAnswer = size_t{128} << 20;
constexpr absl::Duration kLongestLimit = absl::Hours(1);
constexpr int kAttempts = 3;

// A socket as a stream that ends at a deadline, or once it has grown too long.
class Connection : public std::streambuf {
 public:
  Connection(UniqueFd socket, absl::Time deadline)
      : socket_(std::move(socket)), deadline_(deadline) {}

  void set_deadline(absl::Time deadline) { deadline_ = deadline; }
  bool timed_out() const { return MonotonicNow() >= deadline_; }

  // A command is so short that the socket always has room for it.
  bool Send(const std::string& command) {
    const std::string line = command + "\n";
    return send(socket_.get(), line.data(), line.size(),
                MSG_NOSIGNAL | MSG_DONTWAIT) == std::ssize(line);
  }

  // The line that answers the command, or nothing.
  std::string Ask(const std::string& command) {
    std::array<char, 256> line = {};
    return Send(command) && std::istream(this).getline(line.data(), line.size())
               ? line.data()
               : "";
  }

 private:
  int_type underflow() override {
    while (!timed_out() && received_ < kLongestAnswer) {
      const ssize_t size =
          recv(socket_.get(), buffer_.data(), buffer_.size(), MSG_DONTWAIT);
      if (size > 0) {
        received_ += size;
        setg(buffer_.data(), buffer_.data(), buffer_.data() + size);
        return traits_type::to_int_type(buffer_.front());
      }
      if (size == 0 || (errno != EAGAIN && errno != EINTR)) break;
      pollfd readable = {.fd = socket_.get(), .events = POLLIN};
      const int64_t ms = absl::ToInt64Milliseconds(deadline_ - MonotonicNow());
      poll(&readable, 1, static_cast<int>(std::max<int64_t>(ms, 1)));
    }
    return traits_type::eof();
  }

  const UniqueFd socket_;
  absl::Time deadline_;
  size_t received_ = 0;
  std::array<char, 65536> buffer_ = {};
};

// NCCL names a host by the address of its interface for bootstrapping.
bool IsThisHost(const std::string& host) {
  const std::optional<SocketAddress> address = NumericAddress(host);
  return address && IsLocal(*address);
}

std::map<pid_t, std::vector<RasGroup>> AskStatus(Connection& connection,
                                                 const std::vector<pid_t>& pids,
                                                 absl::Duration limit) {
  // Whole seconds, where 0 would mean no limit.
  const int64_t patience =
      std::max<int64_t>(absl::ToInt64Seconds(limit / 4), 1);
  if (connection.Ask(absl::StrCat("TIMEOUT ", patience)) != "OK" ||
      connection.Ask("SET FORMAT json") != "OK" || !connection.Send("STATUS")) {
    return {};
  }
  std::map<std::string, bool> is_local;
  std::istream answer(&connection);
  return ReadRasStatus(answer, [&](const std::string& host, pid_t pid) {
    if (std::ranges::count(pids, pid) == 0 || connection.timed_out())
      return false;
    const auto [known, is_new] = is_local.try_emplace(host);
    if (is_new) known->second = IsThisHost(host);
    return known->second;
  });
}

}  // namespace

std::map<pid_t, std::vector<RasGroup>> AskRas(const std::vector<pid_t>& pids,
                                              const Environment& environment,
                                              absl::Duration limit) {
  limit = std::min(limit, kLongestLimit);
  const absl::Time deadline = MonotonicNow() + limit;
  // The kernel gives a connection to any of the workers, even a stopped one. So
  // one that is not greeted soon is given up for another.
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const std::optional<SocketAddress> address =
        FindRasAddress(pids, environment);
    const absl::Time now = MonotonicNow();
    if (!address || now >= deadline) break;
    const absl::Time greeted_by = attempt + 1 == kAttempts
                                      ? deadline
                                      : std::min(deadline, now + limit / 8);
    absl::StatusOr<UniqueFd> socket = Connect({*address}, greeted_by - now);
    if (!socket.ok()) break;
    Connection connection(*std::move(socket), greeted_by);
    if (connection.Ask("CLIENT PROTOCOL 2").starts_with("SERVER PROTOCOL ")) {
      connection.set_deadline(deadline);
      auto groups = AskStatus(connection, pids, limit);
      if (!connection.timed_out()) return groups;
      break;
    }
    if (!connection.timed_out()) break;
  }
  return {};
}

}  // namespace muster
