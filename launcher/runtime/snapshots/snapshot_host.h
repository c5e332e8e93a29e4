#ifndef LAUNCHER_RUNTIME_SNAPSHOTS_SNAPSHOT_HOST_H_
#define LAUNCHER_RUNTIME_SNAPSHOTS_SNAPSHOT_HOST_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/snapshot/buffer_pool.h"
#include "launcher/base/event/loop.h"
#include "launcher/core/snapshot/actions.h"
#include "launcher/core/snapshot/loop_relay.h"
#include "launcher/runtime/security/identity.h"
#include "launcher/runtime/snapshots/loop_socket.h"
#include "launcher/runtime/snapshots/part_transfer.h"

namespace muster {

// Holds the bytes of a node's snapshots, and does all that touches them on
// other threads. It has no thread and no port until a worker runs a loop. Must
// live for as long as the process.
class SnapshotHost : public SnapshotActions {
 public:
  struct Surroundings {
    std::optional<Identity> identity;
    std::string bind_address;  // empty for all
    std::optional<uint64_t> memory_cap;
    // The agent's, null between generations. Sees to it that a tick follows.
    std::function<LoopRelay*()> relay;
    std::function<void(const std::string&)> say;
  };

  SnapshotHost(Loop& loop, Surroundings surroundings)
      : loop_(loop),
        around_(std::move(surroundings)),
        pool_(around_.memory_cap, /*sharers=*/1) {}

  // `agent_socket` is the name that the workers are given.
  void BeginGeneration(const std::string& agent_socket, uint32_t workers);
  void EndGeneration() { socket_.reset(); }

  void OpenFolder(
      const proto::LoopOptions& options, bool lists_checkpoints,
      Done<absl::StatusOr<proto::LoopReport::Opening>> done) override;
  uint32_t Serve() override;
  void Seal(uint32_t local_rank,
            Done<absl::StatusOr<proto::RankState>> done) override;
  void Fetch(const proto::LoopOptions& options,
             std::vector<proto::LoopDirection::Transfer> transfers,
             Done<absl::Status> done) override;
  void Retain(const std::set<std::string>& digests) override;
  void Write(const proto::LoopOptions& options, const proto::Snapshot& snapshot,
             Done<absl::StatusOr<bool>> done) override;
  void Verify(const proto::LoopOptions& options, uint64_t step,
              std::function<bool(uint32_t rank)> included,
              Done<absl::Status> done) override;
  void Tell(uint32_t local_rank, const proto::LoopReply& reply) override;

 private:
  template <typename Work, typename Callback>
  void Run(Work work, Callback done);

  void TakeBuffer(BufferPool::Request request,
                  std::function<void(LoopSocket::Buffer)> done);
  HeldPart Find(const std::string& digest);
  // Adds those of the ranks' parts that are held.
  void Pin(const google::protobuf::RepeatedPtrField<proto::RankState>& ranks,
           HeldParts& pinned);
  // Empties `more`, so that a part that was held already frees its buffer.
  void Keep(HeldParts& more);
  std::function<uint64_t()> TransientMeter() const;

  Loop& loop_;
  const Surroundings around_;
  BufferPool pool_;
  std::optional<LoopSocket> socket_;
  std::shared_ptr<const PeerCredentials> credentials_;  // made by Serve
  std::optional<PartServer> server_;
  std::deque<std::function<void()>> writes_;        // the first is under way
  absl::Time next_warning_ = absl::InfinitePast();  // that there is no room

  std::mutex mutex_;
  HeldParts parts_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SNAPSHOTS_SNAPSHOT_HOST_H_
