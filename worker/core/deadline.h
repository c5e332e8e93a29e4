#ifndef WORKER_CORE_DEADLINE_H_
#define WORKER_CORE_DEADLINE_H_

#include <algorithm>
#include <chrono>
#include <string>

#include "absl/time/time.h"

namespace muster::worker {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::milliseconds;

// As good as no limit, and still far from overflowing the clock.
inline constexpr Milliseconds kLongestTimeout = std::chrono::years(10);

// When a call must end.
class Deadline {
 public:
  explicit Deadline(Milliseconds timeout)
      : timeout_(std::min(timeout, kLongestTimeout)),
        time_(Clock::now() + timeout_) {}

  Clock::time_point time() const { return time_; }
  bool Passed() const { return Clock::now() >= time_; }

  // Never zero, which Gloo and the agent would take for "no timeout".
  Milliseconds Left() const {
    return std::max(std::chrono::ceil<Milliseconds>(time_ - Clock::now()),
                    Milliseconds(1));
  }

  // The whole timeout, for messages: "1m30s".
  std::string ToString() const {
    return absl::FormatDuration(absl::FromChrono(timeout_));
  }

 private:
  Milliseconds timeout_;
  Clock::time_point time_;
};

}  // namespace muster::worker

#endif  // WORKER_CORE_DEADLINE_H_
