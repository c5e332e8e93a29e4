// Moves parts from agent to agent. It has its own port, connections and
// threads, so that it delays no heartbeat.
//
// The client sends a part's digest. The server answers with one byte that says
// whether it has the part, and then with the part.
#ifndef LAUNCHER_RUNTIME_SNAPSHOTS_PART_TRANSFER_H_
#define LAUNCHER_RUNTIME_SNAPSHOTS_PART_TRANSFER_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/snapshot/buffer_pool.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/net/listener.h"
#include "launcher/runtime/snapshots/peer_stream.h"
#include "proto/snapshot.pb.h"

namespace muster {

struct HeldPart {
  std::shared_ptr<PartBuffer> buffer;
  uint64_t size = 0;
};
// By digest.
using HeldParts = std::map<std::string, HeldPart>;

// Must live for as long as the process.
class PartServer {
 public:
  // `find` is called on other threads, and gives no buffer for a missing part.
  PartServer(Loop& loop, UniqueFd listener, const PeerCredentials* credentials,
             std::function<HeldPart(const std::string& digest)> find);

  uint32_t port() const;

 private:
  absl::Status Serve(UniqueFd connection) const;

  const PeerCredentials* const credentials_;
  const std::function<HeldPart(const std::string&)> find_;
  std::atomic<int> connections_ = 0;
  ProtocolDemux silent_;  // so that a silent connection takes no thread
  Listener listener_;
};

// Adds the transfer's parts to `parts`, unless they are there. Blocks.
absl::Status FetchParts(const proto::LoopDirection::Transfer& transfer,
                        const PeerCredentials* credentials, BufferPool& pool,
                        BufferPool::Request request, HeldParts& parts);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SNAPSHOTS_PART_TRANSFER_H_
