#include "launcher/node/store_host.h"

#include <utility>

#include "common/status_macros.h"
#include "launcher/net/sockets.h"

namespace muster {

absl::StatusOr<StoreOffer> StoreHost::Reset(const proto::Prepare& prepare) {
  server_.reset();
  listener_.reset();
  if (!prepare.has_node_rank() || prepare.node_rank() != 0) return StoreOffer();

  if (!options_.serves_store) {
    // Rank 0 binds it on all addresses, once we have let go of it.
    ASSIGN_OR_RETURN(const UniqueFd probe, Listen("", 0));
    return StoreOffer{.port = OwnEnd(probe.get()).Port()};
  }
  server_.emplace(
      loop_, options_.store_limits,
      [this](const std::string& text) { outputs_.Say("warning: " + text); });
  if (options_.rules().static_ranks()) {
    return StoreOffer{.port = options_.agent.endpoint.port(), .served = true};
  }
  const bool on_loopback =
      prepare.one_machine() && !options_.self().address_given();
  ASSIGN_OR_RETURN(UniqueFd socket, Listen(on_loopback ? "127.0.0.1" : "", 0));
  listener_.emplace(loop_, std::move(socket),
                    [this](UniqueFd fd) { Serve(std::move(fd)); });
  return StoreOffer{.port = OwnEnd(listener_->fd()).Port(), .served = true};
}

void StoreHost::Serve(UniqueFd connection) {
  if (server_) server_->Serve(std::move(connection));
}

}  // namespace muster
