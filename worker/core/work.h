// Calls that are under way, and the order in which they run. Thread-safe.
#ifndef WORKER_CORE_WORK_H_
#define WORKER_CORE_WORK_H_

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/status.h"
#include "worker/core/call.h"

namespace muster::worker {

struct Task {
  std::function<absl::Status(const Call&)> run;
  // Takes the place of `run` if the work ended before its turn came.
  std::function<void(const absl::Status&)> skip;
  // Ends the task early. Must stay valid for as long as `keep_alive` is held.
  Failure* job_failure = nullptr;
  std::shared_ptr<void> keep_alive;
};

class Work {
 public:
  Work(Task task, const Deadline& deadline);

  // For the lane, once.
  void Run();

  // The result, or nullopt if there is none by `until`. Once there is one, the
  // task no longer runs.
  std::optional<absl::Status> Wait(Clock::time_point until);
  absl::Status Wait();
  // As Wait, but a launch on the GPU is enough to order `stream` after it.
  std::optional<absl::Status> OrderStream(void* stream,
                                          Clock::time_point until);

  // Makes the work end soon, with this result unless it has one.
  void Cancel(const absl::Status& cause);

  const Deadline& deadline() const { return deadline_; }

  // Whether this thread is inside Run, as when a signal handler calls exit().
  static bool RunsOnThisThread();

 private:
  void AwaitLocked(std::unique_lock<std::mutex>& lock, Clock::time_point until,
                   const std::function<bool()>& enough);

  Task task_;
  const Deadline deadline_;
  Failure failure_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool started_ = false;
  StreamOrderer orderer_;
  std::optional<absl::Status> result_;
};

// Runs works one at a time, in order. Its thread starts at the first work that
// needs one, and ends once the lane is destroyed and its works have run.
class Lane {
 public:
  Lane();
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  ~Lane();

  void Enqueue(std::shared_ptr<Work> work);
  // Runs it on this thread if the lane is idle, which saves two wake-ups.
  void RunOrEnqueue(std::shared_ptr<Work> work);

 private:
  struct Queue;
  const std::shared_ptr<Queue> queue_;
};

}  // namespace muster::worker

#endif  // WORKER_CORE_WORK_H_
