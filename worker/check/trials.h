// Runs and times the operations for `muster check`.
#ifndef WORKER_CHECK_TRIALS_H_
#define WORKER_CHECK_TRIALS_H_

#include <array>
#include <chrono>
#include <cstddef>
#include <string>
#include <vector>

#include "muster/muster.h"

namespace muster::check {

inline constexpr std::array<size_t, 3> kSizes = {1 << 10, 256 << 10, 8 << 20};

// What one rank saw of one operation at one size.
struct Trial {
  std::string operation;
  std::string backend;
  size_t bytes = 0;                 // one of kSizes, or 0 for a barrier
  std::chrono::nanoseconds time{};  // the median, without the first round
  bool correct = true;
};

// Runs each operation a few times at each size, with changing data and root,
// and compares every byte of every result. All ranks call this together.
std::vector<Trial> RunTrials(muster_memory memory);

}  // namespace muster::check

#endif  // WORKER_CHECK_TRIALS_H_
