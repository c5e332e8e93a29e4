#include "launcher/core/snapshot/choice.h"

#include <algorithm>
#include <set>
#include <utility>

#include "common/snapshot/rules.h"

namespace muster {

std::optional<Choice> ChooseState(const LoopReports& reports,
                                  const proto::LoopPlan& plan,
                                  uint32_t world_size) {
  std::map<std::pair<SnapshotKey, uint32_t>, std::set<uint32_t>> ranks;
  std::vector<Choice> whole;
  for (const proto::LoopReport& report : reports) {
    for (const proto::Snapshot& snapshot : report.opening().held()) {
      const uint32_t size = snapshot.world_size();
      std::set<uint32_t>& found = ranks[{KeyOf(snapshot.id()), size}];
      for (const proto::RankState& state : snapshot.ranks()) {
        if (state.rank() < size && found.insert(state.rank()).second &&
            found.size() == size) {
          whole.push_back({snapshot.id(), size});
        }
      }
    }
  }
  for (const auto& checkpoint : reports.front().opening().checkpoints()) {
    Choice& choice = whole.emplace_back();
    choice.id.set_step(checkpoint.step());
    choice.world_size = checkpoint.world_size();
  }
  std::erase_if(whole, [&](const Choice& choice) {
    return std::ranges::count(plan.unusable(), KeyOf(choice.id), KeyOf) > 0;
  });
  if (whole.empty()) return std::nullopt;
  // Memory is faster, but a job of another size reads the folder in any case.
  return std::ranges::max(whole, {}, [&](const Choice& choice) {
    const bool in_memory = choice.id.run() != 0;
    return std::pair(choice.id.step(),
                     in_memory == (choice.world_size == world_size));
  });
}

uint64_t NewestSettled(const LoopReports& reports) {
  uint64_t newest = 0;
  for (const proto::LoopReport& report : reports) {
    for (const proto::Snapshot& snapshot : report.opening().held()) {
      if (snapshot.settled()) newest = std::max(newest, snapshot.id().step());
    }
  }
  return newest;
}

std::map<uint32_t, Holder> HoldersOf(const LoopReports& reports,
                                     const proto::SnapshotId& id) {
  std::map<uint32_t, Holder> holders;
  for (size_t node_rank = 0; node_rank < reports.size(); ++node_rank) {
    for (const proto::Snapshot& held : reports[node_rank].opening().held()) {
      if (KeyOf(held.id()) != KeyOf(id)) continue;
      for (const proto::RankState& state : held.ranks())
        holders.try_emplace(state.rank(), node_rank, &state);
    }
  }
  return holders;
}

}  // namespace muster
