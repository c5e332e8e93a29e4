// gRPC streams between agents and masters, as events of the loop. gRPC starts
// with the first use, so a job of one node never pays for it. Its threads run
// until the process ends.
#ifndef LAUNCHER_RUNTIME_NET_STREAMS_H_
#define LAUNCHER_RUNTIME_NET_STREAMS_H_

#include <functional>
#include <memory>
#include <optional>

#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/security/identity.h"
#include "proto/control.pb.h"

namespace muster {

// Ordered and reliable until it closes. Destroying it closes it, after what was
// sent, and no handler is called from then on. No handler is ever called from
// within a call.
template <typename Incoming, typename Outgoing>
class Stream {
 public:
  struct Handlers {
    std::function<void(const Incoming&)> on_message;
    std::function<void()> on_closed;
  };

  virtual ~Stream() = default;
  virtual void Start(Handlers handlers) = 0;
  virtual void Send(const Outgoing& message) = 0;
  // Numeric. Empty within the process.
  virtual proto::Address Peer() const { return {}; }
};

using StreamToMaster = Stream<proto::MasterMessage, proto::AgentMessage>;
using StreamToAgent = Stream<proto::AgentMessage, proto::MasterMessage>;

// With an identity, the stream has TLS, and both ends prove that they hold it.
std::unique_ptr<StreamToMaster> OpenGrpcStream(
    Loop& loop, UniqueFd connection, const std::optional<Identity>& identity);

// Also answers health checks, and only those if `on_stream` is null. Must live
// for as long as the loop runs.
class GrpcServer {
 public:
  GrpcServer(Loop& loop, const std::optional<Identity>& identity,
             std::function<void(std::unique_ptr<StreamToAgent>)> on_stream);
  ~GrpcServer();

  void Serve(UniqueFd connection);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// The two ends of a stream within the process.
struct LocalStreams {
  std::unique_ptr<StreamToMaster> to_master;
  std::unique_ptr<StreamToAgent> to_agent;
};
LocalStreams OpenLocalStreams(Loop& loop);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NET_STREAMS_H_
