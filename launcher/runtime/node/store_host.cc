#include "launcher/runtime/node/store_host.h"

#include <utility>

#include "common/status_macros.h"
#include "launcher/runtime/frameworks/framework.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/node/reserved_port.h"

namespace muster {

absl::StatusOr<StoreOffer> StoreHost::Reset(const proto::Prepare& prepare) {
  // Held until the new ones are chosen, so that those differ.
  const std::vector<UniqueFd> old_ports = std::exchange(reserved_ports_, {});
  ASSIGN_OR_RETURN(StoreOffer offer, ResetStore(prepare));
  if (prepare.has_node_rank() &&
      FrameworkOf(options_.rules()).wants_worker_ports) {
    offer.worker_ports.resize(options_.self().workers());
    for (uint32_t& port : offer.worker_ports) {
      ASSIGN_OR_RETURN(port, Reserve());
    }
  }
  return offer;
}

absl::StatusOr<uint32_t> StoreHost::Reserve() {
  ASSIGN_OR_RETURN(UniqueFd socket, ReservePort());
  return OwnEnd(reserved_ports_.emplace_back(std::move(socket)).get()).Port();
}

absl::StatusOr<StoreOffer> StoreHost::ResetStore(
    const proto::Prepare& prepare) {
  guard_.reset();
  server_.reset();
  listener_.reset();
  if (!prepare.has_node_rank() || prepare.node_rank() != 0) return StoreOffer();

  if (FrameworkOf(options_.rules()).binds_master_port) {
    ASSIGN_OR_RETURN(const uint32_t port, Reserve());
    return StoreOffer{.port = port};
  }
  if (!options_.serves_store) {
    // Rank 0 binds it on all addresses, once we have let go of it.
    ASSIGN_OR_RETURN(const UniqueFd probe, Listen("", 0));
    return StoreOffer{.port = OwnEnd(probe.get()).Port()};
  }
  const auto warn = [this](const std::string& text) {
    outputs_.Say("warning: " + text);
  };
  server_.emplace(loop_, options_.store_limits, warn);
  if (options_.self().guards_store()) {
    guard_.emplace(
        loop_, [this](UniqueFd fd) { server_->Serve(std::move(fd)); }, warn);
  }
  if (options_.rules().static_ranks()) {
    return StoreOffer{.port = options_.agent.endpoint.port(), .served = true};
  }
  const bool on_loopback =
      prepare.one_machine() && !options_.self().address_given();
  ASSIGN_OR_RETURN(
      UniqueFd socket,
      Listen(options_.bind_address.value_or(on_loopback ? "127.0.0.1" : ""),
             0));
  listener_.emplace(loop_, std::move(socket),
                    [this](UniqueFd fd) { Serve(std::move(fd)); });
  return StoreOffer{.port = OwnEnd(listener_->fd()).Port(), .served = true};
}

void StoreHost::Serve(UniqueFd connection) {
  if (guard_) {
    guard_->OnConnection(std::move(connection));
  } else if (server_) {
    server_->Serve(std::move(connection));
  }
}

void StoreHost::OnStart(const proto::Start& start) {
  if (guard_) guard_->Admit(start);
}

}  // namespace muster
