#ifndef WORKER_CORE_FAILURE_H_
#define WORKER_CORE_FAILURE_H_

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>

#include "absl/status/status.h"

namespace muster::worker {

// A one-time event: the job has failed, or one call must end. Thread-safe.
class Failure {
 public:
  using Wake = std::function<void(const absl::Status& cause)>;

  // Runs `wake` on failure, or at once if that has happened, but never after
  // its own destruction. `wake` must not use the Failure.
  class Listener {
   public:
    Listener(Failure& failure, Wake wake);
    // Passes the failure on to `follower`.
    Listener(Failure& failure, Failure& follower);
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    ~Listener();

   private:
    Failure& failure_;
    std::list<Wake>::iterator entry_;
  };

  // Only the first cause counts.
  void Set(absl::Status cause);

  // OK until Set is called.
  absl::Status status() const;

  // A lost connection is usually the result of a failure that the agent is
  // about to report. Waits a moment for that cause, and otherwise returns
  // `symptom`.
  absl::Status CauseOr(absl::Status symptom) const;

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable failed_;
  absl::Status status_;
  std::list<Wake> listeners_;
};

}  // namespace muster::worker

#endif  // WORKER_CORE_FAILURE_H_
