// The folder that a simulated job's nodes share, and guarantee 10.
#ifndef TESTS_SIMULATOR_SNAPSHOT_CHECKER_H_
#define TESTS_SIMULATOR_SNAPSHOT_CHECKER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "common/snapshot/rules.h"
#include "proto/control.pb.h"
#include "tests/simulator/checker.h"

namespace muster::simulator {

// What a rank saves. The digests say whose state at which step it is.
proto::RankState StateOf(const proto::SnapshotId& id, uint32_t rank);

class SnapshotChecker {
 public:
  explicit SnapshotChecker(Checker& checker) : checker_(checker) {}

  // The folder.
  proto::LoopReport::Opening List(GenerationId id);
  bool Write(const proto::Snapshot& snapshot);
  // Sets a damaged one aside.
  bool Verify(uint64_t step);
  // Only while an older one is whole.
  void DamageNewest();
  uint64_t newest_checkpoint() const;

  // The ranks.
  void OnWorkersStart(GenerationId id, NodeId node);
  // `state` is null unless it comes from memory.
  void OnResume(GenerationId id, uint32_t rank, const proto::LoopPlan& plan,
                const proto::RankState* state);
  void OnPlan(GenerationId id, const proto::LoopPlan& plan);

  void OnStepBegun(GenerationId id, uint32_t rank, uint64_t step);
  // As in a collective, a step ends only once all ranks have begun it.
  bool AllHaveBegun(GenerationId id, uint32_t world_size, uint64_t step);
  // Makes the step after the furthest the generation's last.
  uint64_t Total(GenerationId id);
  // `saved` is false if a rank had no room for that step.
  void OnLoopEnd(GenerationId id, uint64_t step, bool saved);

  // Null until the generation's loop runs.
  std::optional<uint64_t> ResumedAt(GenerationId id);
  // Whether a rank had no room for the loop's last step, or it was damaged.
  bool MayRepeat(GenerationId id) {
    return loops_[id].unsaved || ever_damaged_;
  }
  uint64_t StepsBegun(GenerationId id) { return loops_[id].furthest; }

 private:
  struct Checkpoint {
    uint32_t world_size = 0;
    bool damaged = false;
  };
  struct Loop {
    std::set<NodeId> nodes;
    uint64_t checkpoint_at_open = 0;
    std::optional<SnapshotKey> from;
    std::map<uint32_t, uint64_t> begun;  // how many steps, by rank
    uint64_t furthest = 0;
    std::optional<uint64_t> total;
    std::optional<uint64_t> end;

    bool unsaved = false;
    bool abandoned = false;  // by some node, whose ranks then run on
  };

  void CheckSettledIsKept(const Loop& loop, uint64_t step);

  Checker& checker_;
  std::map<SnapshotKey, std::set<uint32_t>> drafts_;
  std::map<uint64_t, Checkpoint> checkpoints_;
  bool ever_damaged_ = false;
  std::map<GenerationId, Loop> loops_;
  // The last snapshot that was on the partners, and the nodes that took it.
  uint64_t settled_step_ = 0;
  std::set<NodeId> settled_nodes_;
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_SNAPSHOT_CHECKER_H_
