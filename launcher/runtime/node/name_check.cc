#include "launcher/runtime/node/name_check.h"

#include <chrono>
#include <thread>
#include <utility>

#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

template <typename Work>
auto LookUp(Work work) {
  std::packaged_task task(std::move(work));
  auto result = task.get_future().share();
  std::thread(std::move(task)).detach();
  return result;
}

template <typename T>
T ValueOr(const std::shared_future<T>& future, const T& fallback) {
  const bool ready =
      future.valid() && future.wait_for(std::chrono::milliseconds(20)) ==
                            std::future_status::ready;
  return ready ? future.get() : fallback;
}

// The first address of the host name that can be bound, unless it is useless.
std::string AddressGlooWouldUse() {
  for (const SocketAddress& address :
       Resolve(HostName(), 0).value_or(std::vector<SocketAddress>())) {
    if (!IsLocal(address)) continue;
    const bool link_local = address.Host().starts_with("fe80:");
    return address.IsLoopback() || link_local ? "" : address.Host();
  }
  return "";
}

}  // namespace

NameCheck::NameCheck(const NodeOptions& options) : options_(options) {
  if (options.hosting != Hosting::kAlone) {
    host_name_address_ = LookUp(AddressGlooWouldUse);
  }
  if (options.self().address_given()) {
    own_address_is_local_ = LookUp([host = options.self().address()] {
      return LocalAddressOf(host).ok();
    });
  }
  // The other nodes have shown that the name works, by connecting to it.
  if (options.rules().static_ranks() && options.hosting != Hosting::kNever) {
    endpoint_works_ = LookUp(
        [host = options.agent.endpoint.host(),
         guarded = options.self().guards_store() && options.serves_store] {
          return guarded ? LocalAddressOf(host).ok() : Resolve(host, 0).ok();
        });
  }
}

std::string NameCheck::MasterAddr(const proto::Start& start) const {
  const bool as_given =
      options_.rules().static_ranks() &&
      (options_.hosting == Hosting::kNever || ValueOr(endpoint_works_, false));
  if (as_given) return options_.agent.endpoint.host();
  // Through a translated (NAT) address, the workers on the store's own node
  // would seem to come from an unknown host.
  const std::string& host = start.store().host();
  if (start.node_rank() != 0 || !start.store_is_served() ||
      !options_.self().guards_store() || host == "127.0.0.1" ||
      (options_.self().address_given() ? ValueOr(own_address_is_local_, false)
                                       : InterfaceOf(host).has_value())) {
    return host;
  }
  const std::string bound = options_.bind_address.value_or("");
  return bound.empty() ? "127.0.0.1" : bound;
}

std::optional<std::string> NameCheck::GlooInterface(
    const proto::Start& start) const {
  if (options_.environment.contains("GLOO_SOCKET_IFNAME") ||
      start.address() == "127.0.0.1") {
    return std::nullopt;
  }
  // Any other address may be one that no peer reaches, such as docker0's.
  if (ValueOr(host_name_address_, std::string()) == start.address())
    return std::nullopt;
  return InterfaceOf(start.address());
}

}  // namespace muster
