#ifndef LAUNCHER_RUNTIME_NET_PENDING_CONNECTIONS_H_
#define LAUNCHER_RUNTIME_NET_PENDING_CONNECTIONS_H_

#include <sys/types.h>

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <utility>

#include "launcher/base/event/loop.h"
#include "proto/control.pb.h"

namespace muster {

// Connections that gRPC has been given, and on which no node has opened a
// stream yet. It closes those that open none in time, since any peer could keep
// gRPC from ever finding them idle.
class PendingConnections {
 public:
  PendingConnections(Loop& loop, absl::Duration time_to_prove)
      : time_to_prove_(time_to_prove), timer_(loop, [this] { EndOverdue(); }) {}

  // Includes connections that the peer has closed, until their time is up.
  size_t size() const { return size_; }

  // `connection` stays the caller's, and may be closed at any time.
  void Add(int connection);
  void OnStream(const proto::Address& peer);

 private:
  using Peer = std::pair<std::string, uint32_t>;
  struct Entry {
    Peer peer;
    int fd = -1;  // -1 once a stream has been opened on it
    ino_t inode = 0;
    absl::Time deadline;
  };

  void EndOverdue();

  const absl::Duration time_to_prove_;
  std::deque<Entry> entries_;  // by deadline
  std::map<Peer, Entry*> by_peer_;
  size_t size_ = 0;
  Timer timer_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NET_PENDING_CONNECTIONS_H_
