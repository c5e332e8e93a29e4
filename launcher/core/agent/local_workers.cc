#include "launcher/core/agent/local_workers.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "launcher/base/wording.h"
#include "launcher/core/rank_list.h"

namespace muster {
namespace {

// A worker's sockets close before its exit is seen, so its peers may report
// their broken connections first. This is how long we wait for the exit of the
// worker that caused them.
constexpr absl::Duration kCulpritTime = absl::Seconds(3);

// The share of the grace period for which a checkpoint, or the leftovers of a
// success, may delay SIGTERM. The rest is left for their handlers.
constexpr double kGraceWithoutSignal = 5.0 / 6;
constexpr absl::Duration kWritingCheck = absl::Milliseconds(500);
constexpr absl::Duration kQuietWriting = absl::Seconds(1);

constexpr absl::Duration kAnswerTime = absl::Seconds(2);
constexpr absl::Duration kBlockCheck = absl::Milliseconds(200);

}  // namespace

LocalWorkers::LocalWorkers(uint32_t first_rank, uint32_t workers,
                           std::string host, absl::Duration grace,
                           WorkerActions& actions, LocalCalls& calls)
    : first_rank_(first_rank),
      host_(std::move(host)),
      grace_(grace),
      actions_(actions),
      calls_(calls),
      states_(workers, State::kRunning),
      ask_again_at_(workers, absl::InfinitePast()),
      signalled_at_(workers) {}

void LocalWorkers::OnExit(WorkerExit& exit, absl::Time now) {
  const absl::Time raised_at = Explain(exit, now);
  State& state = states_.at(exit.local_rank);
  const proto::Failure& details = exit.details;
  calls_.OnExit(exit.local_rank, details);
  if (state == State::kBlocked) return;
  const bool killed_by_another =
      details.signal() == SIGKILL && !exit.was_killed;
  // Its peers were stopped while it was left to write, so it may fail for that.
  const bool outlived_peers = state == State::kWriting && !looking_for_cause_ &&
                              ExitStatus(details) != 0;
  if ((exit.was_stopped || outlived_peers || state == State::kEndingLoop) &&
      !killed_by_another) {
    state = exit.was_killed && !killed_ ? State::kOverdue : State::kStopped;
    const bool as_told = ExitStatus(details) == 0 || exit.was_killed ||
                         ExitStatus(details) == ExitStatusForSignal(signal_);
    if (!as_told && !details.blames_peer() && !looking_for_cause_ &&
        !failed_to_save_) {
      failed_to_save_ = Identify(exit);
    }
  } else if (ExitStatus(details) == 0) {
    state = State::kSucceeded;
  } else {
    state = State::kFailed;
    NoteFailure(exit, raised_at);
    const proto::Failure& first = *first_failure_;
    proto::Stop request;
    request.set_signal(SIGTERM);
    request.set_failure(Describe(first));
    request.set_cause_unknown(first.blames_peer());
    request.set_compare_calls(MayBeEffect(first));
    Stop(request, now);
  }
}

absl::Time LocalWorkers::Explain(WorkerExit& exit, absl::Time now) {
  const int status = ExitStatus(exit.details);
  if (status == 0) return absl::InfinitePast();
  const LastWords words =
      ReadLastWords(actions_.EvidenceOn(exit.local_rank), now);
  AddLastWords(words, exit.details);
  // Goes by the exit status, since a wrapper script reports its child's SIGKILL
  // as status 137.
  if (status == ExitStatusForSignal(SIGKILL) && !exit.was_killed &&
      actions_.OutOfMemoryKills() > oom_kills_) {
    ++oom_kills_;
    exit.details.set_out_of_memory(true);
  }
  return words.raised_at;
}

void LocalWorkers::NoteFailure(const WorkerExit& exit, absl::Time raised_at) {
  const bool recent = exit.at - raised_at <= kTracebackLifetime;
  const absl::Time at = recent ? std::min(raised_at, exit.at) : exit.at;
  if (first_failure_ && std::pair(first_failure_->blames_peer(), failed_at_) <=
                            std::pair(exit.details.blames_peer(), at)) {
    return;
  }
  failed_at_ = at;
  first_failure_ = Identify(exit);
}

proto::Failure LocalWorkers::Identify(const WorkerExit& exit) const {
  proto::Failure failure = exit.details;
  failure.set_rank(first_rank_ + exit.local_rank);
  failure.set_local_rank(exit.local_rank);
  failure.set_host(host_);
  return failure;
}

void LocalWorkers::OnStacks(std::vector<proto::NodeStatus::Stack> stacks) {
  stacks_ = std::move(stacks);
  awaiting_stacks_ = false;
}

void LocalWorkers::Stop(const proto::Stop& request, absl::Time now) {
  if (!stopping()) {
    signal_ = request.signal();
    // Only SIGTERM waits for checkpoints: Ctrl-C on any node means stop now.
    spares_writers_ = spares_writers_ && signal_ == SIGTERM;
    // Stop waiting for processes that successful workers left running.
    if (sweeping_ && !request.kill()) actions_.Sweep(grace_);
    stop_began_ = now;
    cause_unknown_ = request.cause_unknown();
    looking_for_cause_ =
        !request.failure().empty() && !request.collect_stacks();
    awaiting_stacks_ = request.collect_stacks();
    if (awaiting_stacks_) actions_.CollectStacks();
    if (request.compare_calls()) {
      asked_for_calls_at_ = now;
      actions_.AskForCalls();
    }
    if (looking_for_cause_) actions_.FailCalls(request.failure());
  }
  // Only the master names ranks that are gone, and knows the first failure.
  if (request.has_gone_ranks()) {
    gone_ranks_ = RanksIn(request.gone_ranks());
    if (!request.compare_calls()) asked_for_calls_at_.reset();
  }
  orderly_ =
      orderly_ && request.failure().empty() && request.signal() == SIGTERM;
  cause_unknown_ = cause_unknown_ && request.cause_unknown();
  // A signal from the user waits neither for the cause nor for stacks.
  if (request.failure().empty()) {
    looking_for_cause_ = awaiting_stacks_ = false;
    asked_for_calls_at_.reset();
  }
  if (request.kill() && !std::exchange(killed_, true)) {
    sweeping_ = true;
    actions_.Sweep(absl::ZeroDuration());
  }
}

// A worker that is on its way out would lose its own status to our signal.
absl::Time LocalWorkers::SparedUntil(uint32_t local_rank,
                                     absl::Time now) const {
  if (!looking_for_cause_) return absl::InfinitePast();
  const LastWords words = ReadLastWords(actions_.EvidenceOn(local_rank), now);
  const absl::Time raised_at = words.blames_peer
                                   ? absl::InfinitePast()
                                   : std::min(words.raised_at, stop_began_);
  return std::max(
      raised_at + kTracebackLifetime,
      cause_unknown_ ? stop_began_ + kCulpritTime : absl::InfinitePast());
}

bool LocalWorkers::IsWriting(uint32_t local_rank, absl::Time now,
                             Alarm& alarm) {
  if (!spares_writers_ || !stopping()) return false;
  absl::Time& ask_at = ask_again_at_[local_rank];
  if (now >= ask_at) {
    const absl::Time until = actions_.WritingUntil(local_rank);
    if (now >= until) return false;
    ask_at = std::min(until, now + kWritingCheck);
  }
  writing_since_ = writing_since_.value_or(now);
  alarm.Set(ask_at);
  if (alarm.Reached(*writing_since_ + kQuietWriting, now) &&
      !std::exchange(writer_noted_, true)) {
    actions_.NoteWriter(local_rank);
  }
  return !alarm.Reached(*writing_since_ + grace_ * kGraceWithoutSignal, now);
}

absl::Time LocalWorkers::step_deadline() const {
  return stop_began_ + grace_ * kGraceWithoutSignal;
}

// A signal would take the workers' records of their calls with them.
bool LocalWorkers::AwaitsCalls(absl::Time now, Alarm& alarm) {
  if (asked_for_calls_at_ &&
      (calls_.AllAnswered(*asked_for_calls_at_) ||
       alarm.Reached(*asked_for_calls_at_ + kAnswerTime, now))) {
    asked_for_calls_at_.reset();
  }
  return asked_for_calls_at_.has_value();
}

// Python cannot run a signal's handler while it waits in a collective, so such
// a worker would use up its grace for nothing.
void LocalWorkers::KillBlocked(absl::Time now, Alarm& alarm) {
  if (gone_ranks_.empty() || killed_) return;
  bool any_left = false;
  for (uint32_t local_rank = 0; local_rank < states_.size(); ++local_rank) {
    if (states_[local_rank] != State::kSignalled ||
        !calls_.HasReported(local_rank) ||
        !alarm.Reached(signalled_at_[local_rank] + kBlockCheck, now)) {
      continue;
    }
    if (calls_.IsBlockedBy(local_rank, gone_ranks_,
                           signalled_at_[local_rank]) &&
        now >= actions_.WritingUntil(local_rank)) {
      states_[local_rank] = State::kBlocked;
      actions_.StopWorker(local_rank, SIGKILL);
    } else {
      any_left = true;
    }
  }
  if (!any_left || !alarm.Reached(next_block_check_, now)) return;
  next_block_check_ = now + kBlockCheck;
  alarm.Set(next_block_check_);
  actions_.AskForCalls();
}

void LocalWorkers::Tick(bool loop_is_stopping, absl::Time now, Alarm& alarm) {
  KillBlocked(now, alarm);
  if (sweeping_ || ((awaiting_stacks_ || AwaitsCalls(now, alarm)) && !killed_))
    return;
  bool all_told = true;
  for (uint32_t local_rank = 0; local_rank < states_.size() && !killed_;
       ++local_rank) {
    State& state = states_[local_rank];
    if (loop_is_stopping &&
        (state == State::kRunning || state == State::kEndingLoop)) {
      state = State::kEndingLoop;
      writing_since_ = writing_since_.value_or(now);
      all_told = false;
    } else if (state == State::kRunning &&
               !(stopping() &&
                 alarm.Reached(SparedUntil(local_rank, now), now))) {
      all_told = false;
    } else if (state == State::kRunning || state == State::kWriting ||
               state == State::kEndingLoop) {
      const bool writes = IsWriting(local_rank, now, alarm);
      state = writes ? State::kWriting : State::kSignalled;
      if (!writes) {
        calls_.OnSignalled(local_rank);
        signalled_at_[local_rank] = now;
        if (calls_.HasReported(local_rank)) alarm.Set(now + kBlockCheck);
        actions_.StopWorker(local_rank, signal_);
      }
      all_told = all_told && !writes;
    } else if (state == State::kFailed || state == State::kSucceeded) {
      // A child of the worker may still be writing its checkpoint.
      if (IsWriting(local_rank, now, alarm)) all_told = false;
    }
  }
  if (!all_told) return;
  sweeping_ = true;
  if (killed_) return actions_.Sweep(absl::ZeroDuration());
  if (!stopping()) {
    return actions_.SweepAfterSuccess(grace_ * kGraceWithoutSignal, grace_);
  }
  actions_.Sweep(std::max(grace_ - (now - writing_since_.value_or(now)),
                          grace_ * (1 - kGraceWithoutSignal)));
}

bool LocalWorkers::succeeded() const {
  return std::ranges::all_of(states_,
                             [](State s) { return s == State::kSucceeded; });
}

void LocalWorkers::WriteProgress(proto::NodeStatus::Outcome& outcome) const {
  if (first_failure_) *outcome.mutable_first_failure() = *first_failure_;
  outcome.set_succeeded(succeeded());
}

void LocalWorkers::WriteEnding(proto::NodeStatus::Outcome& outcome) const {
  WriteProgress(outcome);
  for (uint32_t local_rank = 0; local_rank < states_.size(); ++local_rank) {
    if (states_[local_rank] == State::kFailed) {
      outcome.add_failed_ranks(first_rank_ + local_rank);
    } else if (states_[local_rank] != State::kSucceeded) {
      outcome.add_stopped_ranks(first_rank_ + local_rank);
    }
    if (states_[local_rank] == State::kOverdue) {
      outcome.add_overdue_ranks(first_rank_ + local_rank);
    } else if (states_[local_rank] == State::kBlocked) {
      outcome.add_blocked_ranks(first_rank_ + local_rank);
    }
  }
  if (proto::CallSummary calls = calls_.LastCalls(); !calls.ranks().empty())
    *outcome.mutable_calls() = std::move(calls);
  if (failed_to_save_) *outcome.mutable_failed_to_save() = *failed_to_save_;
  outcome.mutable_stacks()->Add(stacks_.begin(), stacks_.end());
}

}  // namespace muster
