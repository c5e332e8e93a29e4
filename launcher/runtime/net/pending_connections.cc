#include "launcher/runtime/net/pending_connections.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/unique_fd.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

ino_t InodeOf(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino
                                                             : 0;
}

// gRPC may spell the zone of a link-local address differently.
std::string WithoutZone(const std::string& host) {
  return host.substr(0, host.find('%'));
}

}  // namespace

void PendingConnections::Add(int connection) {
  const SocketAddress address = OtherEnd(connection);
  const Peer peer = {WithoutZone(address.Host()), address.Port()};
  entries_.push_back(
      {peer, connection, InodeOf(connection), MonotonicNow() + time_to_prove_});
  by_peer_[peer] = &entries_.back();
  ++size_;
  if (!timer_.active()) timer_.StartAt(entries_.front().deadline);
}

void PendingConnections::OnStream(const proto::Address& peer) {
  if (auto found = by_peer_.extract({WithoutZone(peer.host()), peer.port()})) {
    found.mapped()->fd = -1;
    --size_;
  }
}

void PendingConnections::EndOverdue() {
  const absl::Time now = MonotonicNow();
  for (; !entries_.empty() && entries_.front().deadline <= now;
       entries_.pop_front()) {
    const Entry& entry = entries_.front();
    if (entry.fd < 0) continue;
    --size_;
    const auto known = by_peer_.find(entry.peer);
    if (known != by_peer_.end() && known->second == &entry)
      by_peer_.erase(known);
    // The descriptor's number may have been reused. Check a duplicate, which
    // cannot change meanwhile.
    const UniqueFd copy(fcntl(entry.fd, F_DUPFD_CLOEXEC, 0));
    if (InodeOf(copy.get()) == entry.inode) shutdown(copy.get(), SHUT_RDWR);
  }
  if (!entries_.empty()) timer_.StartAt(entries_.front().deadline);
}

}  // namespace muster
