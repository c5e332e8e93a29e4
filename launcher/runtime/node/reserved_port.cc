#include "launcher/runtime/node/reserved_port.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>

#include "launcher/base/files.h"

namespace muster {

absl::StatusOr<UniqueFd> ReservePort() {
  constexpr int kOff = 0;
  constexpr int kOn = 1;
  int error = 0;
  for (const sa_family_t family : {AF_INET6, AF_INET}) {
    UniqueFd fd(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_storage anywhere{.ss_family = family};
    if (fd.valid()) {
      setsockopt(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, &kOff, sizeof kOff);
      // Only after the bind, or the kernel might pick a port that is shared.
      if (bind(fd.get(), reinterpret_cast<const sockaddr*>(&anywhere),
               sizeof anywhere) == 0 &&
          setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof kOn) ==
              0) {
        return fd;
      }
    }
    error = errno;
  }
  return absl::ResourceExhaustedError("cannot reserve a port for a worker: " +
                                      ErrorText(error));
}

}  // namespace muster
