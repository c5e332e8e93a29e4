// One node's workers in one generation: stops them, and tells which of them
// failed first. Pure, like the agent that it is part of.
#ifndef LAUNCHER_CORE_AGENT_LOCAL_WORKERS_H_
#define LAUNCHER_CORE_AGENT_LOCAL_WORKERS_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "launcher/core/agent/actions.h"
#include "launcher/core/alarm.h"
#include "launcher/core/diagnosis/local_calls.h"
#include "proto/control.pb.h"

namespace muster {

class LocalWorkers {
 public:
  LocalWorkers(uint32_t first_rank, uint32_t workers, std::string host,
               absl::Duration grace, WorkerActions& actions, LocalCalls& calls);

  // Completes the details of a failure, and stops the other workers for it.
  void OnExit(WorkerExit& exit, absl::Time now);
  void OnStacks(std::vector<proto::NodeStatus::Stack> stacks);

  // The first call decides the signal. Later ones can only speed the stop up.
  void Stop(const proto::Stop& request, absl::Time now);
  // This node was signalled, so the stop no longer waits for checkpoints.
  void OnStopSignal() { spares_writers_ = false; }
  // The keeper has killed the workers, or is about to.
  void OnKilled() { killed_ = true; }

  // Leaves that much time out of a stop's waits.
  void Postpone(absl::Duration gap, absl::Time now) {
    stop_began_ = std::min(stop_began_ + gap, now);
    if (writing_since_) *writing_since_ += gap;
  }
  // While their loop is stopping, workers get no signal.
  void Tick(bool loop_is_stopping, absl::Time now, Alarm& alarm);

  // Whether this stop leaves the workers' collectives working, and may wait.
  bool stops_in_order() const { return orderly_ && !killed_; }
  // Until when it may wait for the end of a step.
  absl::Time step_deadline() const;

  bool stopping() const { return signal_ != 0; }
  bool succeeded() const;
  absl::Time failed_at() const { return failed_at_; }

  // The lists of ranks and the stacks are wanted only once, at the end.
  void WriteProgress(proto::NodeStatus::Outcome& outcome) const;
  void WriteEnding(proto::NodeStatus::Outcome& outcome) const;

 private:
  enum class State {
    kRunning,
    kWriting,     // due to be signalled, but in the middle of a checkpoint
    kEndingLoop,  // it exits by itself, after the step that all agree on
    kSignalled,
    kSucceeded,
    kFailed,
    kStopped,
    kOverdue,
    kBlocked  // killed, since it waited in a call that could not end
  };

  // Returns when the worker raised its error, if that is known.
  absl::Time Explain(WorkerExit& exit, absl::Time now);
  void NoteFailure(const WorkerExit& exit, absl::Time raised_at);
  proto::Failure Identify(const WorkerExit& exit) const;
  absl::Time SparedUntil(uint32_t local_rank, absl::Time now) const;
  bool IsWriting(uint32_t local_rank, absl::Time now, Alarm& alarm);
  bool AwaitsCalls(absl::Time now, Alarm& alarm);
  void KillBlocked(absl::Time now, Alarm& alarm);

  const uint32_t first_rank_;
  const std::string host_;
  const absl::Duration grace_;
  WorkerActions& actions_;
  LocalCalls& calls_;

  uint64_t oom_kills_ = actions_.OutOfMemoryKills();  // accounted for
  std::vector<State> states_;
  std::optional<proto::Failure> first_failure_;
  std::optional<proto::Failure> failed_to_save_;
  absl::Time failed_at_;
  std::vector<proto::NodeStatus::Stack> stacks_;

  int signal_ = 0;
  absl::Time stop_began_;
  bool orderly_ = true;
  bool spares_writers_ = true;
  // Since when only a checkpoint or a loop has held up a signal. The grace runs
  // from then.
  std::optional<absl::Time> writing_since_;
  std::vector<absl::Time> ask_again_at_;  // whether each worker is writing
  bool writer_noted_ = false;
  bool looking_for_cause_ = false;
  bool cause_unknown_ = false;
  bool awaiting_stacks_ = false;
  std::optional<absl::Time> asked_for_calls_at_;  // until all have answered
  std::vector<uint32_t> gone_ranks_;
  std::vector<absl::Time> signalled_at_;
  absl::Time next_block_check_ = absl::InfinitePast();
  bool sweeping_ = false;
  bool killed_ = false;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_AGENT_LOCAL_WORKERS_H_
