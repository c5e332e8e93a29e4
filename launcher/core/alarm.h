// How the pure state machines wait.
#ifndef LAUNCHER_CORE_ALARM_H_
#define LAUNCHER_CORE_ALARM_H_

#include <algorithm>

#include "absl/time/time.h"

namespace muster {

// The earliest time at which a state machine must be called again.
class Alarm {
 public:
  absl::Time next() const { return next_; }
  void Clear() { next_ = absl::InfiniteFuture(); }
  void RingNow() { next_ = absl::InfinitePast(); }

  // Whether `deadline` has come. If not, the alarm will ring for it.
  bool Reached(absl::Time deadline, absl::Time now) {
    if (now >= deadline) return true;
    Set(deadline);
    return false;
  }
  void Set(absl::Time deadline) { next_ = std::min(next_, deadline); }

 private:
  absl::Time next_ = absl::InfiniteFuture();
};

// Measures for how long a condition has been true without a break.
class Stopwatch {
 public:
  // Whether `condition` has now held for `duration`.
  bool HeldFor(bool condition, absl::Duration duration, absl::Time now,
               Alarm& alarm) {
    since_ = condition ? std::min(since_, now) : absl::InfiniteFuture();
    return condition && alarm.Reached(since_ + duration, now);
  }
  // Leaves that much time out of the count.
  void Postpone(absl::Duration gap, absl::Time now) {
    if (since_ != absl::InfiniteFuture()) since_ = std::min(since_ + gap, now);
  }
  void Reset() { since_ = absl::InfiniteFuture(); }

 private:
  absl::Time since_ = absl::InfiniteFuture();
};

}  // namespace muster

#endif  // LAUNCHER_CORE_ALARM_H_
