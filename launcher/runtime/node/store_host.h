#ifndef LAUNCHER_RUNTIME_NODE_STORE_HOST_H_
#define LAUNCHER_RUNTIME_NODE_STORE_HOST_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/base/event/loop.h"
#include "launcher/core/agent/actions.h"
#include "launcher/runtime/net/listener.h"
#include "launcher/runtime/node/options.h"
#include "launcher/runtime/node/store_guard.h"
#include "launcher/runtime/output/console.h"
#include "launcher/runtime/tcpstore/store_server.h"

namespace muster {

// PyTorch's store, on node rank 0. In a static job it shares the master's port;
// otherwise each generation gets a new one. So do servers in the workers.
class StoreHost {
 public:
  StoreHost(Loop& loop, const NodeOptions& options, Outputs& outputs)
      : loop_(loop), options_(options), outputs_(outputs) {}

  absl::StatusOr<StoreOffer> Reset(const proto::Prepare& prepare);

  // Closes the connection if there is no store.
  void Serve(UniqueFd connection);
  void OnStart(const proto::Start& start);

 private:
  absl::StatusOr<StoreOffer> ResetStore(const proto::Prepare& prepare);
  absl::StatusOr<uint32_t> Reserve();

  Loop& loop_;
  const NodeOptions& options_;
  Outputs& outputs_;
  std::optional<StoreServer> server_;
  std::optional<StoreGuard> guard_;
  std::optional<Listener> listener_;
  std::vector<UniqueFd> reserved_ports_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_STORE_HOST_H_
