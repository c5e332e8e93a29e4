#include "launcher/core/agent/hang_detector.h"

#include <algorithm>
#include <utility>

namespace muster {

HangDetector::HangDetector(uint32_t first_rank, uint32_t workers,
                           absl::Duration timeout, absl::Time now)
    : first_rank_(first_rank),
      timeout_(timeout),
      workers_(workers, {.last_life = now}),
      next_look_(now) {}

void HangDetector::OnExit(uint32_t local_rank, absl::Time now) {
  workers_.at(local_rank).running = false;
  last_event_ = now;
}

void HangDetector::Tick(WorkerActions& actions,
                        proto::NodeStatus::Outcome& outcome, absl::Time now,
                        Alarm& alarm) {
  if (!alarm.Reached(next_look_, now)) return;
  const absl::Duration interval = std::min(timeout_ / 10, absl::Seconds(1));
  next_look_ = now + interval;
  alarm.Set(next_look_);
  // The workers may have been suspended along with this process.
  const absl::Duration gap = looks_.Note(now, interval);
  last_event_ = std::max(last_event_ + gap, actions.LastImportOutput());

  bool any_running = false;
  bool all_silent = now - last_event_ >= timeout_;
  outcome.clear_stalled_ranks();
  for (uint32_t local_rank = 0; local_rank < workers_.size(); ++local_rank) {
    Worker& worker = workers_[local_rank];
    if (!worker.running) continue;
    any_running = true;
    const SignsOfLife signs = actions.LookAt(local_rank);
    worker.last_life = std::max(worker.last_life + gap, signs.last_output);
    if (std::exchange(worker.last_beat, signs.last_beat) != signs.last_beat) {
      worker.last_life = now;
    }
    if (now - worker.last_life < timeout_) {
      all_silent = false;
    } else if (worker.last_beat) {
      outcome.add_stalled_ranks(first_rank_ + local_rank);
    }
  }
  outcome.set_quiet(any_running && all_silent);
  outcome.set_hang_timeout_us(absl::ToInt64Microseconds(timeout_));
}

}  // namespace muster
