#ifndef LAUNCHER_CORE_MASTER_FORMING_H_
#define LAUNCHER_CORE_MASTER_FORMING_H_

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "launcher/core/alarm.h"
#include "launcher/core/master/job_state.h"

namespace muster {

// The phase in which a job waits until it may begin a round.
class Forming {
 public:
  // Whether a round may begin now. An error says why the job cannot form.
  absl::StatusOr<bool> Advance(JobState& job, absl::Time now);
  // Extends every wait by `gap`, the time for which the job was suspended.
  void Postpone(absl::Duration gap, absl::Time now);

  // From how many nodes a message is needed, as of the last Advance.
  size_t awaited_nodes() const { return awaited_nodes_; }
  // What it waits for because of a mark; empty if nothing.
  const std::string& former_job_wait() const { return former_job_wait_; }

 private:
  std::string FormerJobWait(JobState& job, absl::Time now);

  size_t awaited_nodes_ = 0;
  std::string former_job_wait_;
  Stopwatch too_few_;
  Stopwatch last_call_;
  Stopwatch without_keys_;
  Stopwatch marked_hosts_absent_;
  Stopwatch former_job_gone_;
  ProgressReport progress_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_MASTER_FORMING_H_
