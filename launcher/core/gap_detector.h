#ifndef LAUNCHER_CORE_GAP_DETECTOR_H_
#define LAUNCHER_CORE_GAP_DETECTOR_H_

#include <optional>

#include "absl/time/time.h"

namespace muster {

// Notices a long gap between events that should come at least once in every
// `period`. A job that is suspended as a whole shows as such a gap in each of
// its processes, whether signals or a cgroup's freezer stopped it.
class GapDetector {
 public:
  bool InGap(absl::Time now, absl::Duration period) const {
    return last_ && now - *last_ > period * 1.5;
  }

  // Notes an event. If it ends a gap, returns how much later than due it came,
  // and otherwise zero.
  absl::Duration Note(absl::Time now, absl::Duration period) {
    const absl::Duration gap = InGap(now, period)
                                   ? now - last_.value_or(now) - period
                                   : absl::ZeroDuration();
    last_ = now;
    return gap;
  }

 private:
  std::optional<absl::Time> last_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_GAP_DETECTOR_H_
