#ifndef LAUNCHER_RUNTIME_NET_MASTER_PORT_H_
#define LAUNCHER_RUNTIME_NET_MASTER_PORT_H_

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/net/listener.h"
#include "launcher/runtime/net/pending_connections.h"
#include "launcher/runtime/net/streams.h"
#include "launcher/runtime/security/identity.h"

namespace muster {

// Turns the connections to a master's port into numbered streams. With an
// identity, only peers that hold its secret get one. Must live for as long as
// the loop runs.
class MasterPort {
 public:
  // Numbers start at 1.
  struct Handlers {
    std::function<void(uint64_t, const proto::AgentMessage&)> on_message;
    std::function<void(uint64_t)> on_closed;
    std::function<void(UniqueFd)> on_other_protocol;
  };

  // `listener` may be invalid, for a job of one node.
  MasterPort(Loop& loop, UniqueFd listener, std::optional<Identity> identity,
             Handlers handlers);

  // For one more port.
  void Listen(UniqueFd listener);
  void Adopt(std::unique_ptr<StreamToAgent> stream);
  void Send(uint64_t link, const proto::MasterMessage& message);
  // Closes the stream once what was sent has gone out. No on_closed follows.
  void Close(uint64_t link);

  // Stops telling nodes that their secret differs. From now on such a node
  // belongs to the next job on this port, and should keep dialling.
  void StopAnsweringSecretQueries() { answers_secret_queries_ = false; }

 private:
  void Route(char first_byte, UniqueFd connection);
  void ServeGrpc(UniqueFd connection, bool may_join);
  void Deliver(uint64_t link, const proto::AgentMessage& message);
  void DropSilentStreams();

  Loop& loop_;
  const std::optional<Identity> identity_;
  Handlers handlers_;
  bool answers_secret_queries_ = true;

  ProtocolDemux demux_;
  std::list<Listener> listeners_;
  std::optional<GrpcServer> server_;
  // For health checks that come without the secret.
  std::optional<GrpcServer> health_server_;
  std::unordered_map<uint64_t, std::unique_ptr<StreamToAgent>> streams_;
  uint64_t last_link_ = 0;
  PendingConnections pending_connections_;
  // The deadline for each new stream's first message.
  std::map<uint64_t, absl::Time> first_message_deadlines_;
  Timer first_message_timer_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NET_MASTER_PORT_H_
