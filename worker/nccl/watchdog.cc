#include "worker/nccl/watchdog.h"

#include <unistd.h>

#include <algorithm>
#include <string>
#include <tuple>

#include "absl/strings/str_format.h"
#include "worker/core/signals.h"

namespace muster::worker {

Watchdog::Scope::Scope(Watchdog& watchdog, const Deadline& deadline)
    : watchdog_(watchdog) {
  const std::lock_guard lock(watchdog_.mutex_);
  // A call that has waited its turn may begin after its deadline.
  expiry_ = watchdog_.expiries_.insert(
      watchdog_.expiries_.end(),
      std::max(deadline.time(), Clock::now()) + watchdog_.grace_);
  watchdog_.WakeBy(*expiry_);
}

Watchdog::Scope::~Scope() {
  const std::lock_guard lock(watchdog_.mutex_);
  watchdog_.expiries_.erase(expiry_);
}

Watchdog::Watchdog(int rank, Milliseconds grace) : rank_(rank), grace_(grace) {
  const AllSignalsBlocked blocked;
  thread_ = std::thread([this] { Watch(); });
}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_one();
  }
  thread_.join();
}

void Watchdog::ExpireNow() {
  const std::lock_guard lock(mutex_);
  const Clock::time_point soon = Clock::now() + grace_;
  for (Clock::time_point& expiry : expiries_) expiry = std::min(expiry, soon);
  WakeBy(soon);
}

// Most calls end later than the one before, and so need not wake the thread.
void Watchdog::WakeBy(Clock::time_point time) {
  if (time < next_check_) {
    next_check_ = time;
    changed_.notify_one();
  }
}

void Watchdog::Watch() {
  constexpr int kHungStatus = 124;
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const Clock::time_point first =
        expiries_.empty() ? kNever : std::ranges::min(expiries_);
    if (Clock::now() >= first) {
      const std::string message = absl::StrFormat(
          "muster: rank %d is stuck in NCCL or CUDA %s after its call should "
          "have ended, and exits. Check this node's GPU and driver.\n",
          rank_, absl::FormatDuration(absl::FromChrono(grace_)));
      std::ignore = write(STDERR_FILENO, message.data(), message.size());
      _exit(kHungStatus);
    }
    if (Clock::now() >= next_check_) next_check_ = first;
    if (const Clock::time_point until = next_check_; until == kNever) {
      changed_.wait(lock);
    } else {
      changed_.wait_until(lock, until);
    }
  }
}

}  // namespace muster::worker
