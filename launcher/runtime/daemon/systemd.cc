#include "launcher/runtime/daemon/systemd.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace muster {
namespace {

constexpr int kFirstActivatedFd = 3;

int SocketOption(int socket, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return getsockopt(socket, SOL_SOCKET, name, &value, &size) == 0 ? value : 0;
}

}  // namespace

void NotifySystemd(const Environment& environment, const std::string& state) {
  const std::string path = Lookup(environment, "NOTIFY_SOCKET").value_or("");
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() > sizeof address.sun_path) return;
  path.copy(address.sun_path, path.size());
  if (path[0] == '@') address.sun_path[0] = '\0';
  const UniqueFd fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(fd.get(), state.data(), state.size(), MSG_NOSIGNAL | MSG_DONTWAIT,
         reinterpret_cast<const sockaddr*>(&address),
         offsetof(sockaddr_un, sun_path) + path.size());
}

absl::Duration WatchdogInterval(const Environment& environment) {
  const std::string self = absl::StrCat(getpid());
  int64_t limit = 0;
  if (Lookup(environment, "WATCHDOG_PID").value_or(self) != self ||
      !absl::SimpleAtoi(Lookup(environment, "WATCHDOG_USEC").value_or(""),
                        &limit) ||
      limit <= 0) {
    return absl::InfiniteDuration();
  }
  return absl::Microseconds(limit) / 2;
}

absl::StatusOr<UniqueFd> ActivatedSocket(const Environment& environment) {
  if (Lookup(environment, "LISTEN_PID") != absl::StrCat(getpid())) {
    return UniqueFd();
  }
  if (Lookup(environment, "LISTEN_FDS") != "1" ||
      SocketOption(kFirstActivatedFd, SO_PROTOCOL) != IPPROTO_TCP ||
      SocketOption(kFirstActivatedFd, SO_ACCEPTCONN) == 0) {
    return absl::InvalidArgumentError(
        "socket activation must pass one listening TCP socket. Give the unit "
        "one ListenStream=PORT, and Accept=no.");
  }
  fcntl(kFirstActivatedFd, F_SETFD, FD_CLOEXEC);
  return UniqueFd(kFirstActivatedFd);
}

}  // namespace muster
