// The operations that `muster check` tries.
#ifndef WORKER_CHECK_TRIALS_H_
#define WORKER_CHECK_TRIALS_H_

#include <chrono>
#include <cstddef>
#include <string>
#include <vector>

#include "muster/muster.h"

namespace muster::check {

// What one rank saw of one operation at one size.
struct Trial {
  std::string operation;
  std::string backend;
  size_t bytes = 0;  // the buffer, or all that a scatter's source holds
  std::chrono::nanoseconds time{};  // the median, without the first round
  bool correct = true;
};

// Runs each operation a few times, with changing data and source, and compares
// every byte of every result. All ranks call this together.
std::vector<Trial> RunTrials(muster_memory memory);

}  // namespace muster::check

#endif  // WORKER_CHECK_TRIALS_H_
