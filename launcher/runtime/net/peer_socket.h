#ifndef LAUNCHER_RUNTIME_NET_PEER_SOCKET_H_
#define LAUNCHER_RUNTIME_NET_PEER_SOCKET_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace muster {

struct PeerSocket {
  uid_t user = 0;
  uint64_t inode = 0;  // 0 once it is closed
};

// The other end of a TCP connection, which unlike a Unix socket's carries no
// credentials. Empty if it is not in this network namespace, or is gone.
std::optional<PeerSocket> FindPeerSocket(int connection);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NET_PEER_SOCKET_H_
