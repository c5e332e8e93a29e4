// Which state a loop resumes from, and who gets which parts from whom. Pure.
#ifndef LAUNCHER_CORE_SNAPSHOT_CHOICE_H_
#define LAUNCHER_CORE_SNAPSHOT_CHOICE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "proto/snapshot.pb.h"

namespace muster {

// By node rank.
using LoopReports = std::vector<proto::LoopReport>;

struct Choice {
  proto::SnapshotId id;  // with run 0 for a checkpoint
  uint32_t world_size = 0;
};

// The newest state that is whole, in the nodes' memory or the folder, and that
// the plan does not call unusable.
std::optional<Choice> ChooseState(const LoopReports& reports,
                                  const proto::LoopPlan& plan,
                                  uint32_t world_size);

// The newest step that was once on the partners too; 0 if there is none.
uint64_t NewestSettled(const LoopReports& reports);

struct Holder {
  size_t node_rank = 0;
  const proto::RankState* state = nullptr;
};
// For each rank of a snapshot, a node that has it. Points into `reports`.
std::map<uint32_t, Holder> HoldersOf(const LoopReports& reports,
                                     const proto::SnapshotId& id);

// The node whose snapshots this one keeps a copy of. Ranks follow the network,
// so the node half the job away is the least likely to fail with it.
inline size_t PartnerOf(size_t node_rank, size_t nodes) {
  return (node_rank + nodes / 2) % nodes;
}

}  // namespace muster

#endif  // LAUNCHER_CORE_SNAPSHOT_CHOICE_H_
