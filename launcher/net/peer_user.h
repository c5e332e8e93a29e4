#ifndef LAUNCHER_NET_PEER_USER_H_
#define LAUNCHER_NET_PEER_USER_H_

#include <sys/types.h>

#include <optional>

namespace muster {

// The user at the other end of a TCP connection. Empty if that end is not in
// this network namespace, or has been closed for good.
std::optional<uid_t> PeerUser(int connection);

}  // namespace muster

#endif  // LAUNCHER_NET_PEER_USER_H_
