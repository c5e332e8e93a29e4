// The errors of a loop that both an agent and the master can find.
#ifndef LAUNCHER_CORE_SNAPSHOT_PROBLEMS_H_
#define LAUNCHER_CORE_SNAPSHOT_PROBLEMS_H_

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"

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

}  // namespace muster

#endif  // LAUNCHER_CORE_SNAPSHOT_PROBLEMS_H_
