#ifndef LAUNCHER_CORE_SNAPSHOT_HELD_SNAPSHOTS_H_
#define LAUNCHER_CORE_SNAPSHOT_HELD_SNAPSHOTS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/snapshot/rules.h"
#include "launcher/core/snapshot/actions.h"
#include "proto/snapshot.pb.h"

namespace muster {

// The snapshots in one node's memory, by their loop's folder. They outlast
// generations and masters. Pure.
class HeldSnapshots {
 public:
  explicit HeldSnapshots(SnapshotActions& actions) : actions_(actions) {}

  // Each adds ranks to `empty`, a snapshot without any, once they are here.
  void Seal(const proto::LoopOptions& options, const proto::Snapshot& empty,
            uint32_t rank, uint32_t local_rank,
            SnapshotActions::Done<absl::Status> done);
  void Fetch(const proto::LoopOptions& options, const proto::Snapshot& empty,
             const proto::LoopDirection& direction,
             SnapshotActions::Done<absl::Status> done);
  // Whether a snapshot that a worker has committed is not listed yet.
  bool sealing() const { return seals_ > 0; }

  bool empty() const { return series_.empty(); }
  // Null if none of its ranks is here.
  const proto::Snapshot* Find(const std::string& folder,
                              const proto::SnapshotId& id) const;
  std::vector<proto::Snapshot> List(const std::string& folder) const;
  // Drops what a loop with this plan can no longer need.
  void Follow(const std::string& folder, const proto::LoopPlan& plan);

  // Writes all of its ranks that are here, the node's own first.
  void Write(const proto::LoopOptions& options, const proto::SnapshotId& id,
             SnapshotActions::Done<absl::StatusOr<bool>> done);
  // Begins to write all that may be newer than the folder's checkpoints, as
  // only the nodes together can tell what is whole. Returns those folders.
  std::vector<std::string> Flush();
  bool writing() const { return writes_ > 0; }
  // Of the last Flush.
  const absl::Status& flush_failure() const { return flush_failure_; }

  SnapshotActions& actions() { return actions_; }

 private:
  struct Series {
    proto::LoopOptions options;
    std::map<SnapshotKey, proto::Snapshot, std::greater<>> snapshots;
    uint64_t checkpoint = 0;  // the newest step known to be in the folder
    uint64_t unsaved = 0;     // a loop ended there, and had no room for it
  };

  void Add(const proto::LoopOptions& options, const proto::Snapshot& more);
  void RetainParts();

  SnapshotActions& actions_;
  std::map<std::string, Series> series_;
  int seals_ = 0;
  int writes_ = 0;
  absl::Status flush_failure_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_SNAPSHOT_HELD_SNAPSHOTS_H_
