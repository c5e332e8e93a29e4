#ifndef TESTS_DOUBLE_ENGINE_H_
#define TESTS_DOUBLE_ENGINE_H_

// One lock guards all of the double's state, and one background thread does
// what GPUs and NCCL's threads would. Unless it says otherwise, every function
// of the double needs that lock: call it inside a Call or from a task.

#include <chrono>
#include <functional>

namespace muster::doubles {

using Time = std::chrono::steady_clock::time_point;
inline Time Now() { return std::chrono::steady_clock::now(); }

// Holds the lock for one call of the API.
class Call {
 public:
  explicit Call(const char* function);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  // The process was forked after the double's first use. That has been
  // reported and the lock is not held: return an error at once.
  bool forked() const { return forked_; }
  // DOUBLE_FAIL chose this call.
  bool failing() const { return failing_; }

 private:
  bool forked_ = false;
  bool failing_ = false;
};

// Runs `task` in each round of the background thread until it returns true.
void Spawn(std::function<bool()> task);

// Ask for another round: now, at a time, or when a socket is ready. The last
// two are for tasks, and hold until the next round.
void Wake();
void WakeAt(Time time);
void WakeOn(int fd, int poll_events);

// Blocks, without the lock, until `done` returns true. Not for tasks.
void Await(const std::function<bool()>& done);

// Runs `check` in exit().
void AtAnyExit(std::function<void(int status)> check);

// Runs `check` if the process exits with status 0.
void AtCleanExit(std::function<void()> check);

// A number from `low` to `high`, in the sequence that DOUBLE_SEED chooses.
int Random(int low, int high);

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_ENGINE_H_
