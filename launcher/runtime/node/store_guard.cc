#include "launcher/runtime/node/store_guard.h"

#include <unistd.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/base/event/background.h"
#include "launcher/runtime/net/listener.h"
#include "launcher/runtime/net/peer_socket.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

// A node's --local-addr may be a name.
std::set<std::string> ClientsOf(const proto::Start& start) {
  std::set<std::string> numeric;
  for (const std::string& client : start.store_clients()) {
    const auto addresses = Resolve(client, 0);
    if (!addresses.ok()) continue;
    for (const SocketAddress& address : *addresses) {
      if (!address.IsLoopback()) numeric.insert(address.Host());
    }
  }
  // Connections from this machine are checked by their user, even if another
  // node has the same address.
  for (const std::string& own : RoutableAddresses()) numeric.erase(own);
  return numeric;
}

}  // namespace

void StoreGuard::Admit(const proto::Start& start) {
  if (alive_ != nullptr) return;
  alive_ = std::make_shared<bool>();
  if (start.store_clients().empty()) return SetAddresses({});
  InBackground(
      loop_, [start] { return ClientsOf(start); },
      [this, alive = std::weak_ptr(alive_)](std::set<std::string>& addresses) {
        if (!alive.expired()) SetAddresses(std::move(addresses));
      });
}

void StoreGuard::SetAddresses(std::set<std::string> addresses) {
  addresses_ = std::move(addresses);
  for (UniqueFd& connection : std::exchange(waiting_, {})) {
    OnConnection(std::move(connection));
  }
}

void StoreGuard::OnConnection(UniqueFd connection) {
  const SocketAddress peer = OtherEnd(connection.get());
  if (addresses_ && addresses_->contains(peer.Host())) {
    return serve_(std::move(connection));
  }
  if (const auto local = FindPeerSocket(connection.get())) {
    const uid_t user = local->user;
    // Root could read the store's memory anyway.
    if (user == geteuid() || user == 0) return serve_(std::move(connection));
    return Refuse(absl::StrCat("user ", user, ", who did not start this job"));
  }
  if (!addresses_) {
    if (waiting_.size() >= MaxIdleConnections()) waiting_.pop_front();
    return waiting_.push_back(std::move(connection));
  }
  // From this machine, it is a client that has already hung up.
  if (!IsLocal(peer)) Refuse(peer.Host() + ", which is no node's address");
}

void StoreGuard::Refuse(const std::string& whom) {
  if (const auto warn = std::exchange(warn_, nullptr)) {
    warn(absl::StrCat("PyTorch's store refused ", whom,
                      ". If that is a worker, give every node --open-store."));
  }
}

}  // namespace muster
