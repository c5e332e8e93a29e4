#ifndef LAUNCHER_RUNTIME_NODE_MASTER_HOST_H_
#define LAUNCHER_RUNTIME_NODE_MASTER_HOST_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/base/event/ticker.h"
#include "launcher/core/master/master.h"
#include "launcher/runtime/net/master_port.h"
#include "launcher/runtime/net/streams.h"
#include "launcher/runtime/node/agent_driver.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Runs the pure master on this node's loop, and gives it streams. Must live for
// as long as the loop runs.
class MasterHost : private Master::Actions {
 public:
  enum class Place { kEndpoint, kStandby };

  // `listener` may be invalid, for a job of one node. Connections to it that do
  // not speak gRPC go to `on_other_protocol`.
  MasterHost(Loop& loop, const NodeOptions& options, AgentDriver& agent,
             Place place, UniqueFd listener,
             std::function<void(UniqueFd)> on_other_protocol,
             JobObserver* observer);

  Place place() const { return place_; }
  uint32_t port() const { return port_; }

  std::unique_ptr<StreamToMaster> ConnectLocally();
  void OnLeader(const std::optional<Leader>& leader);

  // Calls back when the other nodes have had the master's last word, if it has
  // spoken one, or have had their chance.
  void Finish(std::function<void()> done);

 private:
  void Send(LinkId link, const proto::MasterMessage& message) override;
  void Close(LinkId link) override;
  void InviteEndpoint(const proto::Invite& invite) override;
  void Invited(const proto::Address& master) override;

  void AfterEvent();

  Loop& loop_;
  const NodeOptions& options_;
  AgentDriver& agent_;
  const Place place_;
  const uint32_t port_;
  Master master_;
  Ticker ticker_;

  MasterPort streams_;
  bool inviting_ = false;

  std::function<void()> on_finished_;
  absl::Time leave_by_;
  Timer finish_timer_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_MASTER_HOST_H_
