// What an agent's snapshots ask of memory, network and disk. The core knows
// parts only by their digests. No action calls back before it returns.
#ifndef LAUNCHER_CORE_SNAPSHOT_ACTIONS_H_
#define LAUNCHER_CORE_SNAPSHOT_ACTIONS_H_

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/snapshot.pb.h"

namespace muster {

class SnapshotActions {
 public:
  template <typename Result>
  using Done = std::function<void(Result)>;

  virtual ~SnapshotActions() = default;

  // Gives the folder's id, and its checkpoints if asked for them.
  virtual void OpenFolder(
      const proto::LoopOptions& options, bool lists_checkpoints,
      Done<absl::StatusOr<proto::LoopReport::Opening>> done) = 0;
  // The port on which other nodes can fetch the parts held here; 0 if none.
  virtual uint32_t Serve() = 0;

  // After each of these two, the parts are held until Retain leaves them out.
  // The first takes those that a worker has just committed.
  virtual void Seal(uint32_t local_rank,
                    Done<absl::StatusOr<proto::RankState>> done) = 0;
  // A part that is held already does not travel.
  virtual void Fetch(const proto::LoopOptions& options,
                     std::vector<proto::LoopDirection::Transfer> transfers,
                     Done<absl::Status> done) = 0;
  // Work that is under way keeps its parts all the same.
  virtual void Retain(const std::set<std::string>& digests) = 0;

  // As WriteSnapshot and VerifyCheckpoint. Writes happen in order.
  virtual void Write(const proto::LoopOptions& options,
                     const proto::Snapshot& snapshot,
                     Done<absl::StatusOr<bool>> done) = 0;
  virtual void Verify(const proto::LoopOptions& options, uint64_t step,
                      std::function<bool(uint32_t rank)> included,
                      Done<absl::Status> done) = 0;

  virtual void Tell(uint32_t local_rank, const proto::LoopReply& reply) = 0;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_SNAPSHOT_ACTIONS_H_
