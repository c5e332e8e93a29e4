#ifndef LAUNCHER_RUNTIME_SNAPSHOTS_LOOP_SOCKET_H_
#define LAUNCHER_RUNTIME_SNAPSHOTS_LOOP_SOCKET_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/snapshot/buffer_pool.h"
#include "launcher/base/event/channel.h"
#include "launcher/base/event/loop.h"
#include "launcher/core/snapshot/loop_relay.h"
#include "launcher/runtime/net/listener.h"
#include "proto/snapshot.pb.h"

namespace muster {

// Where workers' loops reach their agent, for one generation: an abstract Unix
// socket, open to our user only. Each loop has a connection of its own.
class LoopSocket {
 public:
  using Buffer = std::shared_ptr<PartBuffer>;
  struct Reserved {
    proto::Part part;
    Buffer buffer;
  };
  struct Handlers {
    // Sees to it that a tick follows.
    std::function<LoopRelay&()> relay;
    // As in BufferPool. The second answers later, with null if there is no
    // room.
    std::function<Buffer(uint64_t size, uint32_t user)> reuse;
    std::function<void(BufferPool::Request, std::function<void(Buffer)>)> take;
    std::function<Buffer(const std::string& digest)> find;
  };

  LoopSocket(Loop& loop, const std::string& name, uint32_t workers,
             Handlers handlers);

  void Tell(uint32_t local_rank, const proto::LoopReply& reply);
  // What the worker that is committing has filled.
  std::vector<Reserved> TakeReserved(uint32_t local_rank);
  bool in_use() const { return !sessions_.empty(); }
  // The sum of TransientMemory over the workers that are in a loop.
  std::function<uint64_t()> TransientMeter() const;

 private:
  struct Session {
    std::unique_ptr<Channel> channel;
    pid_t pid = 0;
    std::optional<uint32_t> local_rank;
    std::string folder;
    std::vector<Reserved> reserved;
    // Whether the next snapshot is one that the master would plan again.
    bool may_skip = false;
    bool finished = false;
    // By part, since the last snapshot: whether its new buffer is ready.
    std::map<std::string, bool> prepared;
  };

  void Accept(UniqueFd connection);
  void Close(uint64_t id);
  void OnRequest(uint64_t id, const proto::LoopRequest& request);
  absl::Status Open(Session& session, const proto::LoopRequest::Open& open);
  void Reserve(const std::shared_ptr<Session>& session, uint32_t local_rank,
               const proto::Part& part);
  Session* Find(uint32_t local_rank) const;

  Loop& loop_;
  const uint32_t workers_;
  const Handlers handlers_;
  std::optional<Listener> listener_;
  std::map<uint64_t, std::shared_ptr<Session>> sessions_;
  uint64_t last_session_ = 0;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SNAPSHOTS_LOOP_SOCKET_H_
