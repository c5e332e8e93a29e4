// A call that is under way. Thread-safe.
#ifndef WORKER_CORE_WORK_H_
#define WORKER_CORE_WORK_H_

#include <atomic>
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

  // Called once, by the queue. Returns whether the task continues on the GPU.
  bool Run(std::function<bool()> poll_earlier);
  // Called by the queue, after Run. Returns whether the work has ended.
  bool Poll();
  // Called by the queue, once a stream that Precede is given would wait for
  // this work and for all before it on the queue.
  void MarkPlaced() { placed_ = true; }
  bool placed() const { return placed_; }

  // Makes `stream` wait for a work that is placed, unless that has ended.
  absl::Status Precede(void* stream);

  // The result, or nullopt if there is none by `until`. Once there is one, the
  // task no longer runs.
  std::optional<absl::Status> Wait(Clock::time_point until);
  absl::Status Wait();
  // As Wait, but returns as soon as the work is launched on the GPU and
  // `stream` has been made to wait for it.
  std::optional<absl::Status> OrderStream(void* stream,
                                          Clock::time_point until);

  // Makes the work end soon, with this result unless it has one.
  void Cancel(const absl::Status& cause);

  const Deadline& deadline() const { return deadline_; }

  // Whether this thread is inside Run, as when a signal handler calls exit().
  static bool RunsOnThisThread();

 private:
  void End();
  void AwaitLocked(std::unique_lock<std::mutex>& lock, Clock::time_point until,
                   const std::function<bool()>& enough);

  Task task_;
  const Deadline deadline_;
  Failure failure_;
  std::atomic<bool> placed_ = false;

  // Only the queue uses these.
  std::optional<Failure::Listener> listener_;
  Completion completion_;
  absl::Status outcome_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool started_ = false;
  StreamOrderer orderer_;
  std::optional<absl::Status> result_;
};

}  // namespace muster::worker

#endif  // WORKER_CORE_WORK_H_
