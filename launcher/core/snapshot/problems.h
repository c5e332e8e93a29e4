// The troubles of a loop that both an agent and the master can find.
#ifndef LAUNCHER_CORE_SNAPSHOT_PROBLEMS_H_
#define LAUNCHER_CORE_SNAPSHOT_PROBLEMS_H_

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "proto/snapshot.pb.h"

namespace muster {

inline constexpr char kOptionsDiffer[] =
    "The ranks gave the loop different folders or options. Give all the same.";

inline std::string UnevenSteps(uint64_t fewest) {
  return absl::StrCat("Some ranks ended the loop after ", fewest,
                      " steps, and others went on. Give all the same total.");
}

inline std::string ExitedWithoutLoop(const std::string& ranks) {
  return absl::StrCat("The loop cannot start, since ", ranks,
                      " exited without it. Every rank must run the loop.");
}

// Whether the loop has reached its end, where a rank found no room for its
// state.
inline bool EndsUnsaved(const proto::LoopPlan& plan) {
  return (plan.phase() == proto::LoopPlan::FINISHED ||
          plan.phase() == proto::LoopPlan::STOPPED) &&
         plan.resolved() > std::max(plan.whole().step(), plan.from().step());
}

}  // namespace muster

#endif  // LAUNCHER_CORE_SNAPSHOT_PROBLEMS_H_
