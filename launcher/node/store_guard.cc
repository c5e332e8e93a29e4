#include "launcher/node/store_guard.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "launcher/event/background.h"
#include "launcher/net/listener.h"
#include "launcher/net/sockets.h"

namespace muster {
namespace {

// A node's --local-addr may be a name.
std::set<std::string> AddressesOf(const proto::Start& start) {
  std::set<std::string> numeric;
  for (const proto::Start::Node& node : start.layout()) {
    const auto addresses = Resolve(node.address(), 0);
    if (!addresses.ok()) continue;
    for (const SocketAddress& address : *addresses) {
      numeric.insert(address.Host());
    }
  }
  return numeric;
}

}  // namespace

void StoreGuard::Admit(const proto::Start& start) {
  if (alive_ != nullptr) return;
  alive_ = std::make_shared<bool>();
  InBackground(
      loop_, [start] { return AddressesOf(start); },
      [this, alive = std::weak_ptr(alive_)](std::set<std::string>& addresses) {
        if (alive.expired()) return;
        addresses_ = std::move(addresses);
        for (UniqueFd& connection : std::exchange(waiting_, {})) {
          OnConnection(std::move(connection));
        }
      });
}

void StoreGuard::OnConnection(UniqueFd connection) {
  if (!addresses_) {
    if (waiting_.size() >= MaxIdleConnections()) waiting_.pop_front();
    return waiting_.push_back(std::move(connection));
  }
  const SocketAddress peer = OtherEnd(connection.get());
  if (addresses_->contains(peer.Host()) || IsLocal(peer)) {
    serve_(std::move(connection));
  } else if (const auto warn = std::exchange(warn_, nullptr)) {
    warn(absl::StrCat(
        "PyTorch's store refused ", peer.Host(),
        ", which is no node's address. If a worker dials from there, give its "
        "node that --local-addr, or give every node --open-store."));
  }
}

}  // namespace muster
