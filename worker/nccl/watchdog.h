#ifndef WORKER_NCCL_WATCHDOG_H_
#define WORKER_NCCL_WATCHDOG_H_

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "worker/core/deadline.h"

namespace muster::worker {

// Ends the process, with the status of a hung job, if it stays inside NCCL or
// CUDA for `grace` beyond a deadline. Such a call cannot be interrupted, and
// the GPU may still write to the caller's buffers, so nothing else is safe.
// Thread-safe.
class Watchdog {
 public:
  // Watches the calls in its scope. Scopes may overlap.
  class Scope {
   public:
    Scope(Watchdog& watchdog, const Deadline& deadline);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Watchdog& watchdog_;
    std::list<Clock::time_point>::iterator expiry_;
  };

  Watchdog(int rank, Milliseconds grace);
  ~Watchdog();

  // Brings the deadlines of the current scopes forward to now.
  void ExpireNow();

 private:
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  // Makes the thread check the deadlines no later than `time`. Requires mutex_.
  void WakeBy(Clock::time_point time);
  void Watch();

  const int rank_;
  const Milliseconds grace_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Clock::time_point> expiries_;
  Clock::time_point next_check_ = kNever;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace muster::worker

#endif  // WORKER_NCCL_WATCHDOG_H_
