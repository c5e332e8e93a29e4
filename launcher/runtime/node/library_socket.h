#ifndef LAUNCHER_RUNTIME_NODE_LIBRARY_SOCKET_H_
#define LAUNCHER_RUNTIME_NODE_LIBRARY_SOCKET_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "launcher/base/event/channel.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/net/listener.h"
#include "launcher/runtime/node/agent_driver.h"

namespace muster {

// Where the library in spawned workers reaches their agent, for one generation:
// an abstract Unix socket with a name of its own, open to our user only.
class LibrarySocket {
 public:
  LibrarySocket(Loop& loop, const proto::Start& start, uint32_t workers,
                AgentDriver& agent);

  // Empty if the socket could not be opened.
  const std::string& name() const { return name_; }
  // The agent's, which outlasts the socket.
  LibraryRelay& relay() { return *agent_->library(); }
  // Whether a worker has attached so far.
  bool was_used() const { return was_used_; }

  void Answer(uint64_t session, const proto::WorkerReply& reply);
  // Fails the library's calls, present and future, and guests' waits.
  void Fail(const std::string& reason);

 private:
  struct Session {
    std::unique_ptr<Channel> channel;
    KeyRelay::Client client;
    bool attached = false;
    bool guest = false;
  };

  void Accept(UniqueFd connection);
  void Close(uint64_t session);
  void OnRequest(Session& session, const proto::WorkerRequest& request);
  absl::Status Attach(Session& session,
                      const proto::WorkerRequest::Attach& attach);

  Loop& loop_;
  AgentDriver& agent_;
  const proto::Start start_;
  const uint32_t workers_;
  std::string name_;
  std::optional<Listener> listener_;
  std::map<uint64_t, Session> sessions_;
  uint64_t last_session_ = 0;
  bool was_used_ = false;
  absl::Status failure_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_LIBRARY_SOCKET_H_
