#ifndef LAUNCHER_RUNTIME_NODE_STEERING_SERVER_H_
#define LAUNCHER_RUNTIME_NODE_STEERING_SERVER_H_

#include <functional>
#include <utility>

#include "launcher/base/event/loop.h"
#include "launcher/runtime/node/agent_driver.h"
#include "launcher/runtime/node/options.h"
#include "launcher/runtime/steering/inquiries.h"
#include "launcher/runtime/steering/owner_socket.h"
#include "launcher/runtime/steering/watched_workers.h"
#include "proto/control.pb.h"

namespace muster {

// A node's part in `muster status` and its like: it takes its user's requests
// to the master, and answers for its own workers. Must live for as long as the
// loop runs.
class SteeringServer {
 public:
  SteeringServer(Loop& loop, const NodeOptions& options, AgentDriver& agent,
                 WatchedWorkers& workers);

  // Sees each message before the agent does.
  void OnMessage(const proto::MasterMessage& message);
  void OnWorkerExit() { inquiries_.OnWorkerExit(); }
  // As OwnerSocket::Finish.
  void Finish(std::function<void()> done) { socket_.Finish(std::move(done)); }

 private:
  void PassOn(uint64_t client, const proto::SteeringRequest& request);
  proto::SteeringReply::Introduction Introduce();

  Loop& loop_;
  const NodeOptions& options_;
  AgentDriver& agent_;
  Inquiries inquiries_;
  OwnerSocket socket_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_STEERING_SERVER_H_
