#include "launcher/core/agent/lease_guard.h"

#include <algorithm>

namespace muster {
namespace {

// A scheduler resumes processes one by one, and so may undo our pause.
constexpr absl::Duration kPauseAgain = absl::Milliseconds(50);

}  // namespace

LeaseGuard::State LeaseGuard::Check(absl::Time now) {
  const bool renewable = lease_.length > absl::ZeroDuration();
  const absl::Duration period =
      renewable ? lease_.length / 3 : absl::InfiniteDuration();
  if (checks_.Note(now, period) > absl::ZeroDuration()) {
    may_pause_until_ = now + lease_.length;
  }
  if (now < lease_.end) {
    next_check_ = std::min(lease_.end, now + period);
    return State::kValid;
  }
  if (renewable && now < may_pause_until_) {
    next_check_ = now + std::min(kPauseAgain, period);
    return State::kPaused;
  }
  next_check_ = absl::InfiniteFuture();
  return State::kExpired;
}

}  // namespace muster
