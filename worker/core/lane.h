#ifndef WORKER_CORE_LANE_H_
#define WORKER_CORE_LANE_H_

#include <memory>
#include <mutex>

#include "worker/core/work.h"

namespace muster::worker {

// Runs works one at a time, in order, and follows those that have gone on to
// the GPU until they end. Its thread starts at the first work that needs one,
// and ends once the lane is destroyed and its works have ended. Thread-safe.
class Lane {
 public:
  Lane();
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  ~Lane();

  void Enqueue(std::shared_ptr<Work> work);
  // Runs it on this thread if the lane is idle, which saves two wake-ups. The
  // work must leave no completion. `held` is released once it has its place.
  void RunOrEnqueue(std::shared_ptr<Work> work,
                    std::unique_lock<std::mutex> held = {});

 private:
  struct Queue;
  const std::shared_ptr<Queue> queue_;
};

}  // namespace muster::worker

#endif  // WORKER_CORE_LANE_H_
