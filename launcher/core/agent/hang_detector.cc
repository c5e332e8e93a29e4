#include "launcher/core/agent/hang_detector.h"

#include <algorithm>
#include <utility>

namespace muster {
namespace {

constexpr uint64_t kLeastGrowth = 4 << 20;

}  // namespace

HangDetector::HangDetector(uint32_t first_rank, uint32_t workers,
                           absl::Duration timeout, absl::Duration start_up_time,
                           absl::Time now)
    : first_rank_(first_rank),
      timeout_(timeout),
      start_up_ends_(now + start_up_time),
      workers_(workers, {.last_life = now}),
      next_look_(now) {}

void HangDetector::OnExit(uint32_t local_rank, absl::Time now) {
  workers_.at(local_rank).running = false;
  last_event_ = now;
}

// Only a new peak of memory counts, since a loop that gets nowhere soon sets
// none.
bool HangDetector::NoteProgress(Worker& worker,
                                const StartUpProgress& progress) {
  const bool grew =
      progress.resident_bytes >= worker.progress.resident_bytes + kLeastGrowth;
  if (grew) worker.progress.resident_bytes = progress.resident_bytes;
  return std::exchange(worker.progress.import_work, progress.import_work) !=
             progress.import_work ||
         grew;
}

void HangDetector::Tick(WorkerActions& actions, const LocalCalls& calls,
                        proto::NodeStatus::Outcome& outcome, absl::Time now,
                        Alarm& alarm) {
  if (!alarm.Reached(next_look_, now)) return;
  const absl::Duration interval = std::min(timeout_ / 10, absl::Seconds(1));
  next_look_ = now + interval;
  alarm.Set(next_look_);
  // The workers may have been suspended along with this process.
  const absl::Duration gap = looks_.Note(now, interval);
  last_event_ = std::max(last_event_ + gap, actions.LastImportOutput());
  start_up_ends_ += gap;

  bool any_running = false;
  bool all_silent = now - last_event_ >= timeout_;
  outcome.clear_stalled_ranks();
  outcome.clear_silent_ranks();
  for (uint32_t local_rank = 0; local_rank < workers_.size(); ++local_rank) {
    Worker& worker = workers_[local_rank];
    if (!worker.running) continue;
    any_running = true;
    const SignsOfLife signs = actions.LookAt(local_rank);
    worker.last_life = std::max({worker.last_life + gap, signs.last_output,
                                 std::min(signs.writing_until, now)});
    const bool starting = now < start_up_ends_ && !signs.last_beat &&
                          !calls.HasReported(local_rank);
    if (std::exchange(worker.last_beat, signs.last_beat) != signs.last_beat ||
        (starting && NoteProgress(worker, actions.LookAtStartUp(local_rank)))) {
      worker.last_life = now;
    }
    worker.last_wait =
        calls.Waits(local_rank, now) ? now : worker.last_wait + gap;
    if (now - worker.last_life < timeout_) {
      all_silent = false;
      continue;
    }
    if (worker.last_beat && now - worker.last_wait >= timeout_)
      outcome.add_stalled_ranks(first_rank_ + local_rank);
    if (now - calls.LastProgress(local_rank) >= timeout_)
      outcome.add_silent_ranks(first_rank_ + local_rank);
  }
  outcome.set_quiet(any_running && all_silent);
  outcome.set_hang_timeout_us(absl::ToInt64Microseconds(timeout_));
}

}  // namespace muster
