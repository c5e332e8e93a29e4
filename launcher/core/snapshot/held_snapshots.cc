#include "launcher/core/snapshot/held_snapshots.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/core/snapshot/problems.h"

namespace muster {
namespace {

using proto::LoopPlan;
using proto::Snapshot;

// Whether the plan's newest snapshot is this run's, and on the partners too.
bool HasSettled(const LoopPlan& plan) {
  return plan.whole().run() == plan.run() && plan.task() != LoopPlan::COPY;
}

bool IsNeeded(const Snapshot& snapshot, const LoopPlan& plan) {
  const proto::SnapshotId& id = snapshot.id();
  if (plan.phase() == LoopPlan::FINISHED && id.step() <= plan.checkpoint())
    return false;
  const bool is_own = id.run() == plan.run();
  if (KeyOf(id) == KeyOf(plan.whole()) ||
      (plan.writing() && KeyOf(id) == KeyOf(plan.write())) ||
      (is_own && id.step() > plan.resolved())) {
    return true;
  }
  // Until the newest can outlast a node, the job may have to go back further.
  return !HasSettled(plan) &&
         (KeyOf(id) == KeyOf(plan.from()) ||
          (snapshot.settled() && (is_own || id.step() <= plan.from().step())));
}

}  // namespace

void HeldSnapshots::Seal(const proto::LoopOptions& options,
                         const Snapshot& empty, uint32_t rank,
                         uint32_t local_rank,
                         SnapshotActions::Done<absl::Status> done) {
  ++seals_;
  actions_.Seal(local_rank, [=, this, done = std::move(done)](
                                absl::StatusOr<proto::RankState> state) {
    --seals_;
    if (state.ok()) {
      Snapshot more = empty;
      state->set_rank(rank);
      *more.add_ranks() = *state;
      Add(options, more);
    }
    done(state.status());
  });
}

void HeldSnapshots::Fetch(const proto::LoopOptions& options,
                          const Snapshot& empty,
                          const proto::LoopDirection& direction,
                          SnapshotActions::Done<absl::Status> done) {
  Snapshot more = empty;
  for (const auto& transfer : direction.transfers())
    more.mutable_ranks()->MergeFrom(transfer.ranks());
  actions_.Fetch(options,
                 {direction.transfers().begin(), direction.transfers().end()},
                 [=, this, done = std::move(done)](const absl::Status& status) {
                   if (status.ok()) Add(options, more);
                   done(status);
                 });
}

void HeldSnapshots::Add(const proto::LoopOptions& options,
                        const Snapshot& more) {
  Series& series = series_[options.folder()];
  series.options = options;
  Snapshot& snapshot = series.snapshots[KeyOf(more.id())];
  *snapshot.mutable_id() = more.id();
  snapshot.set_world_size(more.world_size());
  for (const proto::RankState& state : more.ranks()) {
    if (std::ranges::count(snapshot.ranks(), state.rank(),
                           &proto::RankState::rank) == 0) {
      *snapshot.add_ranks() = state;
    }
  }
}

const Snapshot* HeldSnapshots::Find(const std::string& folder,
                                    const proto::SnapshotId& id) const {
  const auto series = series_.find(folder);
  if (series == series_.end()) return nullptr;
  const auto entry = series->second.snapshots.find(KeyOf(id));
  return entry == series->second.snapshots.end() ? nullptr : &entry->second;
}

std::vector<Snapshot> HeldSnapshots::List(const std::string& folder) const {
  std::vector<Snapshot> list;
  if (const auto series = series_.find(folder); series != series_.end()) {
    for (const auto& [key, snapshot] : series->second.snapshots)
      list.push_back(snapshot);
  }
  return list;
}

void HeldSnapshots::Follow(const std::string& folder, const LoopPlan& plan) {
  Series& series = series_[folder];
  series.checkpoint = plan.checkpoint();
  if (std::max(plan.whole().step(), plan.from().step()) >= series.unsaved)
    series.unsaved = 0;
  if (EndsUnsaved(plan)) series.unsaved = plan.resolved();
  if (const auto whole = series.snapshots.find(KeyOf(plan.whole()));
      whole != series.snapshots.end() && HasSettled(plan)) {
    whole->second.set_settled(true);
  }
  if (std::erase_if(series.snapshots, [&](const auto& entry) {
        return !IsNeeded(entry.second, plan);
      }) > 0) {
    RetainParts();
  }
}

void HeldSnapshots::RetainParts() {
  std::set<std::string> digests;
  for (const auto& [folder, series] : series_) {
    for (const auto& [key, snapshot] : series.snapshots) {
      for (const proto::RankState& state : snapshot.ranks()) {
        for (const proto::Part& part : state.parts())
          digests.insert(part.digest());
      }
    }
  }
  actions_.Retain(digests);
}

void HeldSnapshots::Write(const proto::LoopOptions& options,
                          const proto::SnapshotId& id,
                          SnapshotActions::Done<absl::StatusOr<bool>> done) {
  const Snapshot* snapshot = Find(options.folder(), id);
  if (snapshot == nullptr) return done(false);
  ++writes_;
  actions_.Write(
      options, *snapshot,
      [=, this, done = std::move(done)](const absl::StatusOr<bool>& whole) {
        --writes_;
        uint64_t& checkpoint = series_[options.folder()].checkpoint;
        if (whole.value_or(false)) checkpoint = std::max(checkpoint, id.step());
        done(whole);
      });
}

std::vector<std::string> HeldSnapshots::Flush() {
  flush_failure_ = absl::OkStatus();
  std::vector<std::string> folders;
  for (const auto& [folder, series] : series_) {
    if (series.unsaved > 0) {
      flush_failure_ = absl::ResourceExhaustedError(
          absl::StrCat("There was no room for step ", series.unsaved,
                       ", in memory or in ", folder, "."));
    }
    for (const auto& [key, snapshot] : series.snapshots) {
      if (snapshot.id().step() <= series.checkpoint) break;
      if (folders.empty() || folders.back() != folder)
        folders.push_back(folder);
      Write(series.options, snapshot.id(),
            [this](const absl::StatusOr<bool>& whole) {
              flush_failure_.Update(whole.status());
            });
    }
  }
  return folders;
}

}  // namespace muster
