// What the library, the agent and the master all derive about snapshots.
#ifndef COMMON_SNAPSHOT_RULES_H_
#define COMMON_SNAPSHOT_RULES_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "proto/snapshot.pb.h"

namespace muster {

// Added to $MUSTER_AGENT_SOCKET for the socket that serves loops.
inline constexpr char kLoopSocketSuffix[] = "-loop";

inline constexpr int kMaxParts = 8;
// All ranks must have the same part of this name, for a job to be resized.
inline constexpr char kSharedPart[] = "shared";

inline bool IsPartName(const std::string& name) {
  return !name.empty() && name.size() <= 32 &&
         std::ranges::all_of(name, [](char c) { return c >= 'a' && c <= 'z'; });
}

// Null if the rank saved no such part.
inline const proto::Part* FindPart(const proto::RankState& state,
                                   const std::string& name) {
  const auto part = std::ranges::find(state.parts(), name, &proto::Part::name);
  return part == state.parts().end() ? nullptr : &*part;
}

// Orders snapshots by their step.
using SnapshotKey = std::pair<uint64_t, uint64_t>;
inline SnapshotKey KeyOf(const proto::SnapshotId& id) {
  return {id.step(), id.run()};
}

inline bool IsOver(const proto::LoopPlan& plan) {
  return plan.phase() > proto::LoopPlan::RUNNING;
}

// For a folder that has only damaged checkpoints. `damage` tells of one.
inline std::string NoWholeCheckpoint(const std::string& damage) {
  return damage +
         " No other checkpoint is whole. Restore one from a backup, or to "
         "start afresh, remove the damaged ones.";
}

// How many steps, at least one, take longer than `time`.
inline uint64_t StepsIn(absl::Duration time, const proto::LoopStatus& status) {
  return 1 + static_cast<uint64_t>(
                 std::max<int64_t>(absl::ToInt64Nanoseconds(time), 0) /
                 std::max<int64_t>(status.step_ns(), 1));
}

// Snapshots may cost 2% of the time. The pause gets this share, and the rest is
// for the work in the background, which competes with the steps.
inline constexpr double kPauseShare = 0.015;

// Where failures come so often that the repeated steps cost more than the
// pauses, Young's formula gives the interval with the least sum of both.
inline absl::Duration TimeBetweenSnapshots(
    const proto::LoopStatus& status,
    absl::Duration between_failures = absl::InfiniteDuration()) {
  const absl::Duration pause =
      absl::Nanoseconds(std::max<int64_t>(status.pause_ns(), 1));
  return std::min(
      pause / kPauseShare,
      pause * std::sqrt(2 * absl::FDivDuration(between_failures, pause)));
}

}  // namespace muster

#endif  // COMMON_SNAPSHOT_RULES_H_
