#include "tests/simulator/snapshot_checker.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace muster::simulator {

proto::RankState StateOf(const proto::SnapshotId& id, uint32_t rank) {
  proto::RankState state;
  state.set_rank(rank);
  const std::string shared = absl::StrCat(id.run(), "@", id.step());
  state.add_parts()->set_digest(shared);
  state.add_parts()->set_digest(absl::StrCat(shared, ":", rank));
  return state;
}

proto::LoopReport::Opening SnapshotChecker::List(GenerationId id) {
  proto::LoopReport::Opening found;
  for (auto entry = checkpoints_.rbegin();
       entry != checkpoints_.rend() && found.checkpoints_size() < 16; ++entry) {
    proto::LoopReport::Checkpoint& checkpoint = *found.add_checkpoints();
    checkpoint.set_step(entry->first);
    checkpoint.set_world_size(entry->second.world_size);
  }
  loops_[id].checkpoint_at_open = newest_checkpoint();
  return found;
}

bool SnapshotChecker::Write(const proto::Snapshot& snapshot) {
  const uint64_t step = snapshot.id().step();
  if (checkpoints_.lower_bound(step) != checkpoints_.end()) return true;
  std::set<uint32_t>& ranks = drafts_[KeyOf(snapshot.id())];
  for (const proto::RankState& state : snapshot.ranks()) {
    checker_.Require(
        state.SerializeAsString() ==
            StateOf(snapshot.id(), state.rank()).SerializeAsString(),
        "guarantee 10: a checkpoint mixes steps");
    ranks.insert(state.rank());
  }
  if (ranks.size() < snapshot.world_size()) return false;
  checkpoints_[step] = {snapshot.world_size()};
  return true;
}

bool SnapshotChecker::Verify(uint64_t step) {
  const auto checkpoint = checkpoints_.find(step);
  if (checkpoint == checkpoints_.end()) return false;
  if (!checkpoint->second.damaged) return true;
  checkpoints_.erase(checkpoint);
  return false;
}

void SnapshotChecker::DamageNewest() {
  if (checkpoints_.size() < 2 || std::exchange(ever_damaged_, true)) return;
  checkpoints_.rbegin()->second.damaged = true;
  for (auto& [id, loop] : loops_) loop.checkpoint_at_open = 0;
}

uint64_t SnapshotChecker::newest_checkpoint() const {
  uint64_t newest = 0;
  for (const auto& [step, checkpoint] : checkpoints_) {
    if (!checkpoint.damaged) newest = step;
  }
  return newest;
}

void SnapshotChecker::OnWorkersStart(GenerationId id, NodeId node) {
  loops_[id].nodes.insert(node);
}

void SnapshotChecker::OnResume(GenerationId id, uint32_t rank,
                               const proto::LoopPlan& plan,
                               const proto::RankState* state) {
  Loop& loop = loops_[id];
  const uint64_t step = plan.from().step();
  if (!loop.from) {
    loop.from = KeyOf(plan.from());
    loop.furthest = step;
    // A node that was frozen may yet start the loop of a generation long past.
    if (id == checker_.latest()) CheckSettledIsKept(loop, step);
  }
  const bool has_own_state =
      plan.from().run() == 0
          ? state == nullptr && (step == 0 || checkpoints_.contains(step))
          : state != nullptr &&
                state->SerializeAsString() ==
                    StateOf(plan.from(), rank).SerializeAsString();
  checker_.Require(loop.from == KeyOf(plan.from()) && has_own_state,
                   "guarantee 10: ranks do not resume from one whole step");
  checker_.Require(step >= loop.checkpoint_at_open,
                   "guarantee 10: a job resumes before its newest checkpoint");
}

void SnapshotChecker::CheckSettledIsKept(const Loop& loop, uint64_t step) {
  const auto missing = std::ranges::count_if(
      settled_nodes_, [&](NodeId node) { return !loop.nodes.contains(node); });
  // A resize goes through the folder, where a damaged step may be in the way.
  const bool kept = !ever_damaged_ && missing <= (settled_nodes_.size() > 1);
  checker_.Require(step >= settled_step_ || !kept,
                   "a snapshot did not outlast the loss of one node");
  if (step < settled_step_) settled_step_ = 0;
}

void SnapshotChecker::OnPlan(GenerationId id, const proto::LoopPlan& plan) {
  Loop& loop = loops_[id];
  loop.abandoned |= plan.phase() == proto::LoopPlan::ABANDONED;
  if (plan.whole().run() != plan.run() || plan.run() == 0 ||
      plan.task() == proto::LoopPlan::COPY || id != checker_.latest()) {
    return;
  }
  settled_step_ = plan.whole().step();
  settled_nodes_ = loop.nodes;
}

void SnapshotChecker::OnStepBegun(GenerationId id, uint32_t rank,
                                  uint64_t step) {
  Loop& loop = loops_[id];
  loop.begun[rank] = step + 1;
  loop.furthest = std::max(loop.furthest, step + 1);
}

bool SnapshotChecker::AllHaveBegun(GenerationId id, uint32_t world_size,
                                   uint64_t step) {
  return std::cmp_equal(std::ranges::count_if(loops_[id].begun,
                                              [&](const auto& rank) {
                                                return rank.second > step;
                                              }),
                        world_size);
}

uint64_t SnapshotChecker::Total(GenerationId id) {
  Loop& loop = loops_[id];
  if (!loop.total) loop.total = loop.furthest + 1;
  return *loop.total;
}

void SnapshotChecker::OnLoopEnd(GenerationId id, uint64_t step, bool saved) {
  Loop& loop = loops_[id];
  if (!loop.end) loop.end = step;
  loop.unsaved = !saved;
  checker_.Require(
      loop.end == step && (step == loop.furthest || loop.abandoned),
      "ranks do not stop after the same step");
  checker_.Require(!saved || ever_damaged_ || newest_checkpoint() >= step,
                   "a loop ends without a checkpoint of its last step");
}

std::optional<uint64_t> SnapshotChecker::ResumedAt(GenerationId id) {
  const std::optional<SnapshotKey>& from = loops_[id].from;
  return from ? std::optional(from->first) : std::nullopt;
}

}  // namespace muster::simulator
