#ifndef LAUNCHER_CORE_AGENT_HANG_DETECTOR_H_
#define LAUNCHER_CORE_AGENT_HANG_DETECTOR_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "launcher/core/agent/actions.h"
#include "launcher/core/alarm.h"
#include "launcher/core/diagnosis/local_calls.h"
#include "launcher/core/gap_detector.h"
#include "proto/control.pb.h"

namespace muster {

// Tells which of a node's workers have been silent for --hang-timeout. It
// polls, since not every file system reports that a file was touched.
class HangDetector {
 public:
  // For `start_up_time`, a worker that is still starting may be silent.
  HangDetector(uint32_t first_rank, uint32_t workers, absl::Duration timeout,
               absl::Duration start_up_time, absl::Time now);

  void OnExit(uint32_t local_rank, absl::Time now);
  // Updates what `outcome` says about silence, if a look is due.
  void Tick(WorkerActions& actions, const LocalCalls& calls,
            proto::NodeStatus::Outcome& outcome, absl::Time now, Alarm& alarm);

 private:
  struct Worker {
    bool running = true;
    absl::Time last_life;
    std::optional<absl::Time> last_beat;  // as in SignsOfLife
    // A rank cannot beat while it waits for others.
    absl::Time last_wait = absl::InfinitePast();
    StartUpProgress progress;
  };

  // Returns whether `progress` is more than the worker had made before.
  static bool NoteProgress(Worker& worker, const StartUpProgress& progress);

  const uint32_t first_rank_;
  const absl::Duration timeout_;
  absl::Time start_up_ends_;
  std::vector<Worker> workers_;
  absl::Time last_event_ = absl::InfinitePast();  // an exit, or the import
  absl::Time next_look_;
  GapDetector looks_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_AGENT_HANG_DETECTOR_H_
