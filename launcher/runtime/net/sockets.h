// TCP addresses and sockets.
#ifndef LAUNCHER_RUNTIME_NET_SOCKETS_H_
#define LAUNCHER_RUNTIME_NET_SOCKETS_H_

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/unique_fd.h"

namespace muster {

struct SocketAddress {
  // Numeric and without brackets. An IPv4 address is never in IPv6 form.
  std::string Host() const;
  uint32_t Port() const;
  bool IsLoopback() const;

  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
};

// May block for long, unless `host` is numeric.
absl::StatusOr<std::vector<SocketAddress>> Resolve(const std::string& host,
                                                   uint32_t port);

SocketAddress OwnEnd(int socket);
SocketAddress OtherEnd(int socket);

// The interface that has this numeric address.
std::optional<std::string> InterfaceOf(const std::string& host);
// This machine's, in numeric form, but for loopback and link-local ones.
std::vector<std::string> RoutableAddresses();
bool IsLocal(const SocketAddress& address);

// The first of the addresses of `host` that is this machine's, in numeric form.
// Returns NotFound if it has only others. Blocks as Resolve does.
absl::StatusOr<std::string> LocalAddressOf(const std::string& host);
inline bool IsLoopbackName(const std::string& host) {
  return host == "localhost" || host == "127.0.0.1" || host == "::1";
}

// Listens on a numeric address, or on all if `host` is empty; on any free port
// for 0. Returns AlreadyExists if the port is taken.
absl::StatusOr<UniqueFd> Listen(const std::string& host, uint32_t port);

// Tries the addresses in turn, each for `timeout`. Blocks. Returns NotFound if
// a machine answered that nothing listens there, and none was silent.
absl::StatusOr<UniqueFd> Connect(const std::vector<SocketAddress>& addresses,
                                 absl::Duration timeout);

void SendWithoutDelay(int socket);

// Has the kernel close a connection whose peer's machine has stopped answering
// for about this long. A listener passes that on to what it accepts.
void CloseWhenDead(int socket, absl::Duration silence);

std::string HostName();

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NET_SOCKETS_H_
