#ifndef LAUNCHER_RUNTIME_NODE_MASTER_LINK_H_
#define LAUNCHER_RUNTIME_NODE_MASTER_LINK_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "launcher/base/event/loop.h"
#include "launcher/core/agent/actions.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/net/streams.h"
#include "launcher/runtime/node/agent_driver.h"
#include "launcher/runtime/node/master_host.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Connects the agent to a master: to one that it starts here, if the endpoint
// is this node's, or else over gRPC. Must live for as long as the loop runs.
class MasterLink : public LinkActions {
 public:
  struct Hooks {
    // Sees each message before the agent does.
    std::function<void(const proto::MasterMessage&)> on_message;
    std::function<void(UniqueFd)> on_store_connection;
    // The endpoint is ours and cannot be had, or its secret is not ours.
    std::function<void(const std::string&)> on_fatal;
    JobObserver* observer = nullptr;  // for a master on this node
  };

  MasterLink(Loop& loop, const NodeOptions& options, AgentDriver& agent,
             Hooks hooks);

  void Dial(const proto::Address& address, absl::Duration timeout) override;
  void Send(const proto::AgentMessage& message) override;
  void HangUp() override;
  void Follow(const std::optional<Leader>& leader) override;

  // From now on, a free endpoint means that the master is gone.
  void ForgoHosting() { may_host_ = false; }

  // Hangs up, and calls back when a master on this node has had its say.
  void Finish(std::function<void()> done);

 private:
  void OnResolved(const std::vector<SocketAddress>& addresses, bool is_endpoint,
                  absl::Duration timeout);
  // Whether the dial needs to go no further.
  bool TryToHost();
  std::string ListenAddress() const;
  void Host(UniqueFd listener);
  // Whether this job does without the endpoint from now on.
  bool StandAlone();
  // Then a dial that was under way is of no more use.
  bool StandsAlone() const { return host_ && options_.may_stand_alone; }
  void LookForRival();
  void CheckPortHolder();
  void ConnectLocally();
  void OnConnected(UniqueFd socket);
  void Use(std::unique_ptr<StreamToMaster> stream,
           const Connection& connection);
  void Fail(const absl::Status& status);
  void OnClosed();

  Loop& loop_;
  const NodeOptions& options_;
  AgentDriver& agent_;
  Hooks hooks_;

  std::optional<MasterHost> host_;
  std::unique_ptr<StreamToMaster> stream_;
  std::optional<SocketAddress> last_dialled_;
  // Until a master has spoken, a stream that closes may mean another secret.
  bool ever_heard_ = false;
  bool probing_ = false;
  bool may_host_;
  bool port_is_taken_ = false;  // when this node would have hosted
  bool finished_ = false;
  // Runs while the endpoint's port is held, and no master has answered on it.
  Timer holder_timer_;
  int holder_checks_ = 0;
  Timer rival_timer_;
  std::unique_ptr<StreamToMaster> rival_stream_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_MASTER_LINK_H_
