// Runs and times the operations for `muster check`.
#ifndef WORKER_CHECK_TRIALS_H_
#define WORKER_CHECK_TRIALS_H_

#include <vector>

#include "muster/muster.h"
#include "worker/check/report.h"

namespace muster::check {

// Runs each operation a few times at each size, with changing data and root,
// and compares every byte of every result. All ranks call this together. A
// trial has the slowest rank's time, and is wrong if it was on any rank.
std::vector<Trial> RunTrials(muster_memory memory);

}  // namespace muster::check

#endif  // WORKER_CHECK_TRIALS_H_
