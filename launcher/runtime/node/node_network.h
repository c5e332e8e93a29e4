#ifndef LAUNCHER_RUNTIME_NODE_NODE_NETWORK_H_
#define LAUNCHER_RUNTIME_NODE_NODE_NETWORK_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "launcher/base/event/loop.h"
#include "launcher/base/event/ticker.h"
#include "launcher/core/agent/master_link.h"
#include "launcher/runtime/net/master_port.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/net/streams.h"
#include "launcher/runtime/node/agent_driver.h"
#include "launcher/runtime/node/mark_file.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Runs the pure MasterLink on this node's loop, and gives it sockets and
// streams. Must live for as long as the loop runs.
class NodeNetwork : private NetworkActions {
 public:
  struct Hooks {
    // Sees each message before the agent does.
    std::function<void(const proto::MasterMessage&)> on_message;
    std::function<void(UniqueFd)> on_store_connection;
    std::function<void(const std::string&)> say;
    JobObserver* observer = nullptr;  // for a master on this node
  };

  NodeNetwork(Loop& loop, const NodeOptions& options, AgentDriver& agent,
              Hooks hooks);

  LinkActions& link() { return link_; }

  // As MasterLink::Finish, and calls back when that is over.
  void Finish(std::function<void()> done);

 private:
  void Resolve(const proto::Address& address) override;
  void Connect(absl::Duration timeout) override;
  void ConnectLocally() override;
  void Send(const proto::AgentMessage& message) override;
  void HangUp() override { stream_.reset(); }
  void CheckSecret() override;
  void SendOneShot(const proto::Address& address,
                   const proto::AgentMessage& message) override;
  absl::StatusOr<uint32_t> Listen(Port port) override;
  std::optional<PortHolder> FindPortHolder() override;
  void Send(LinkId link, const proto::MasterMessage& message) override {
    accepted_.Send(link, message);
  }
  void Close(LinkId link) override { accepted_.Close(link); }
  std::optional<EndpointMark> LoadMark() override { return mark_.Load(); }
  void SaveMark(const std::optional<EndpointMark>& mark) override {
    mark_.Save(mark);
  }

  // Runs `work` on another thread, then `done` unless another dial has begun.
  template <typename Work, typename Done>
  void Dial(Work work, Done done);
  void Use(std::unique_ptr<StreamToMaster> stream,
           const Connection& connection);
  std::string ListenAddress() const;
  absl::Time Tick(absl::Time now);
  void AfterEvent();

  Loop& loop_;
  const NodeOptions& options_;
  Hooks hooks_;
  MasterLink link_;
  Ticker ticker_;
  MasterPort accepted_;
  MarkFile mark_;

  uint64_t dials_ = 0;
  std::vector<SocketAddress> resolved_;
  SocketAddress last_dialled_;
  std::unique_ptr<StreamToMaster> stream_;
  // By address. Null while it is being dialled.
  std::map<std::string, std::unique_ptr<StreamToMaster>> one_shots_;
  std::function<void()> on_finished_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_NODE_NETWORK_H_
