#ifndef LAUNCHER_CORE_AGENT_LEASE_GUARD_H_
#define LAUNCHER_CORE_AGENT_LEASE_GUARD_H_

#include "absl/time/time.h"
#include "launcher/core/gap_detector.h"

namespace muster {

struct WorkerLease {
  absl::Time end = absl::InfiniteFuture();
  // The length of an ordinary lease. Zero if this one will not be renewed.
  absl::Duration length;
};

// Decides for the keeper whether a generation's workers may run.
//
// Workers without a lease are killed, unless the keeper was itself suspended a
// moment ago. Then the whole job may have been, and its master may still renew
// the lease. Until it does the workers are paused, which is as safe.
class LeaseGuard {
 public:
  enum class State { kValid, kPaused, kExpired };

  void Renew(const WorkerLease& lease) { lease_ = lease; }
  // Call when the generation's processes are gone.
  void Reset() { *this = {}; }

  // Call before a worker starts, after each renewal, and at next_check().
  State Check(absl::Time now);
  absl::Time next_check() const { return next_check_; }

 private:
  WorkerLease lease_;
  GapDetector checks_;
  absl::Time may_pause_until_ = absl::InfinitePast();
  absl::Time next_check_ = absl::InfiniteFuture();
};

}  // namespace muster

#endif  // LAUNCHER_CORE_AGENT_LEASE_GUARD_H_
