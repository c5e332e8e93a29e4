#ifndef WORKER_CORE_WORK_QUEUE_H_
#define WORKER_CORE_WORK_QUEUE_H_

#include <memory>
#include <mutex>

#include "worker/core/work.h"

namespace muster::worker {

// Runs works one at a time, in order, and polls those that continue on the GPU
// until they end. Its thread starts at the first work that needs one, and ends
// once the queue is destroyed and its works have ended. Thread-safe.
class WorkQueue {
 public:
  WorkQueue();
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  ~WorkQueue();

  void Enqueue(std::shared_ptr<Work> work);
  // Runs the work on this thread if the queue is idle, which saves two
  // wake-ups. The work must not use Call::finish_later. `held` is released once
  // the work is queued or begun.
  void RunOrEnqueue(std::shared_ptr<Work> work,
                    std::unique_lock<std::mutex> held = {});

 private:
  struct State;
  const std::shared_ptr<State> state_;
};

}  // namespace muster::worker

#endif  // WORKER_CORE_WORK_QUEUE_H_
