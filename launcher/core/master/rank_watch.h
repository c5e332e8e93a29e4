#ifndef LAUNCHER_CORE_MASTER_RANK_WATCH_H_
#define LAUNCHER_CORE_MASTER_RANK_WATCH_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "launcher/core/diagnosis/job_calls.h"
#include "launcher/core/master/generation.h"
#include "launcher/core/master/job_state.h"
#include "proto/control.pb.h"

namespace muster {

// Compares the ranks of a running generation: tells of long waits and slow
// ranks, and stops it for a hang.
class RankWatch {
 public:
  RankWatch(JobState& job, Generation& generation);

  // A member's CallSummary may have changed.
  void OnChange() { changed_ = true; }
  void OnStacks(const proto::AwaitedStacks& answer);
  void Advance(absl::Time now);

  // For `muster status`, which shows a wait long before it is worth a warning.
  const proto::Findings& findings() const { return findings_; }

 private:
  struct Pause {
    uint32_t number = 0;
    absl::Duration began;  // on `clock_`
  };

  void Compare(absl::Time now);
  void AddTimes(JobCalls& calls);
  bool AllMembersAreHeard(absl::Time now) const;
  // Whether the same has been found for long enough to be believed.
  bool HasLasted(const proto::Diagnosis& wait);
  absl::Duration WarningTime() const;
  void WarnOfWait();
  void AskForStacks();
  void TellOfSlowRanks(const proto::SlowRanks& slow);
  void Publish();

  JobState& job_;
  Generation& generation_;
  const absl::Duration interval_;
  bool changed_ = false;
  absl::Time compared_at_ = absl::InfinitePast();
  // Stands still while the job is suspended.
  absl::Duration clock_;
  absl::flat_hash_map<uint32_t, Pause> pauses_;  // of the ranks that wait

  proto::Findings findings_;
  proto::Diagnosis latest_;
  absl::Duration latest_since_;  // on `clock_`
  std::optional<proto::Diagnosis> warned_of_;
  // A rank that is in that wait, and the number of its pause.
  std::pair<uint32_t, uint32_t> warned_pause_;
  std::string published_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_MASTER_RANK_WATCH_H_
