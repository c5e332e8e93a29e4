#include "worker/process.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <iterator>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "worker/call_reporter.h"
#include "worker/core/job_store.h"
#include "worker/nccl/cleanups.h"
#include "worker/store/held_entries.h"

namespace muster::worker {
namespace {

struct State {
  // Held by the one thread that joins or leaves. That thread alone uses the
  // fields down to `mutex`.
  std::atomic_flag busy;
  std::unique_ptr<Job> left;  // the previous job, whose agent may still run
  std::unique_ptr<Job> job;
  std::unique_ptr<Membership> membership;
  std::unique_ptr<CallReporter> reporter;  // may be null
  std::future<void> calls_ended;
  int rank = 0;                                   // in the latest job
  std::vector<std::shared_ptr<Work>> deliveries;  // see Backend::Close

  // Never held for long.
  std::mutex mutex;
  // Points to `membership` without owning it. Dropping the last copy makes
  // `calls_ended` ready.
  std::shared_ptr<Membership> shared;
};

void AtExit(int status, void* uses_gpu);

// Never destroyed: other threads and exit handlers may use it to the last.
State*& StatePointer();

void AfterForkInChild() {
  // The parent's threads are gone, so its objects cannot be destroyed, and
  // leak.
  const State& inherited = *std::exchange(StatePointer(), new State);
  if (inherited.job != nullptr) inherited.job->CloseAfterFork();
  if (inherited.reporter != nullptr) inherited.reporter->CloseAfterFork();
}

State*& StatePointer() {
  static State* state = [] {
    pthread_atfork(nullptr, nullptr, AfterForkInChild);
    on_exit(AtExit, nullptr);
    return new State;
  }();
  return state;
}

absl::Status Exclusively(absl::FunctionRef<absl::Status(State&)> work) {
  State& state = *StatePointer();
  if (state.busy.test_and_set()) {
    return absl::FailedPreconditionError(
        "An init or a finalize is already under way. Wait for it first.");
  }
  const absl::Cleanup done = [&state] { state.busy.clear(); };
  return work(state);
}

void Share(State& state, std::shared_ptr<Membership> membership) {
  const std::lock_guard lock(state.mutex);
  state.shared = std::move(membership);
}

absl::StatusOr<bool> WantsChecks(const Environment& environment) {
  const std::string text = Lookup(environment, "MUSTER_CHECK").value_or("0");
  if (bool wanted = false; absl::SimpleAtob(text, &wanted)) return wanted;
  return absl::InvalidArgumentError(
      absl::StrFormat("MUSTER_CHECK is '%s', but must be 1 or 0.", text));
}

absl::Status StoreHeld(HeldEntries& held, Job& job, const Call& call) {
  const Failure::Listener listener(job.failure(), call.failure);
  JobStore store(job, call);
  return held.MoveTo(store);
}

// NCCL does not tell whether it waits for a receiver or only for the node's
// other ranks to leave, which may rightly take hours. So this has no deadline
// of its own. It ends with the job, or with the processes that it waits for.
absl::Status AwaitDeliveries(State& state, const Call& call,
                             Clock::time_point until) {
  constexpr std::chrono::seconds kQuietTime(5);
  Clock::time_point speak_at = Clock::now() + kQuietTime;
  while (!state.deliveries.empty()) {
    if (state.deliveries.back()->Wait(Clock::now() + Milliseconds(50))) {
      state.deliveries.pop_back();
      continue;
    }
    const absl::Status failure =
        state.job ? state.job->failure().status() : absl::OkStatus();
    if (!failure.ok() && !absl::IsCancelled(failure)) {
      state.deliveries.clear();
      break;
    }
    RETURN_IF_ERROR(call.failure.status());
    if (Clock::now() >= until) {
      return absl::DeadlineExceededError(absl::StrFormat(
          "After %s, NCCL may still hold data that this rank has sent. An exit "
          "with status 0 waits for it.",
          call.deadline.ToString()));
    }
    // This rank is not the one that hangs, if any does.
    muster_heartbeat();
    if (Clock::now() < speak_at) continue;
    speak_at = Clock::time_point::max();
    absl::FPrintF(
        stderr,
        "muster: rank %d has finished, and waits until its last data "
        "on the GPU has been received and the node's other ranks have "
        "finished too.\n",
        state.rank);
  }
  return absl::OkStatus();
}

// Cancels the calls, and leaves as a failed rank if they end by `until`.
absl::Status AbandonBy(State& state, Clock::time_point until) {
  if (state.job == nullptr) return absl::OkStatus();
  Share(state, nullptr);
  state.reporter.reset();
  state.job->failure().Set(
      absl::CancelledError("This process has abandoned the job."));
  if (state.calls_ended.wait_until(until) == std::future_status::ready) {
    state.deliveries.clear();
    state.membership.reset();
    state.job.reset();
  }
  return absl::OkStatus();
}

// exit() unloads CUDA, which crashes or hangs under a call. The wait is
// bounded, since a signal handler may have called exit() in the middle of one.
void CancelCallsBeforeExit() {
  constexpr std::chrono::seconds kTimeToCancel(5);
  Exclusively([&](State& state) {
    const bool has_calls = state.shared.use_count() > 1;
    return has_calls ? AbandonBy(state, Clock::now() + kTimeToCancel)
                     : absl::OkStatus();
  }).IgnoreError();
}

void StopReporting() {
  Exclusively([](State& state) {
    state.reporter.reset();
    return absl::OkStatus();
  }).IgnoreError();
}

void AtExit(int status, void* uses_gpu) {
  const absl::Cleanup last = AwaitGpuCleanups;
  if ((status & 0xff) != 0) {
    StopReporting();
    if (uses_gpu && !Work::RunsOnThisThread()) CancelCallsBeforeExit();
    return;
  }
  if (Work::RunsOnThisThread()) {  // that call can never end
    if (const auto current = CurrentMembership(); current.ok()) {
      (*current)->job.Detach();
    }
    return;
  }
  Failure never;
  Finalize({Deadline(kFinalizeTimeout), never}, Clock::time_point::max())
      .IgnoreError();
  if (!BackgroundCheck::HasFailed()) return;
  std::fflush(nullptr);
  BackgroundCheck::EndProcess();
}

}  // namespace

absl::Status Init(const Environment& environment, const Call& call) {
  return Exclusively([&](State& state) {
    if (state.job != nullptr) {
      return absl::FailedPreconditionError(
          "This process is already in a job. Call muster_finalize() first.");
    }
    ASSIGN_OR_RETURN(const Milliseconds timeout, DefaultTimeout(environment));
    ASSIGN_OR_RETURN(const bool checks, WantsChecks(environment));
    if (state.left != nullptr) {
      RETURN_IF_ERROR(state.left->WaitForOwnAgent(call));
      state.left.reset();
    }
    ASSIGN_OR_RETURN(state.job, Job::Join(environment, call));
    state.rank = state.job->placement().rank;
    HeldEntries& held = HeldEntries::OfThisProcess();
    const std::lock_guard lock(held.mutex());
    if (absl::Status stored = StoreHeld(held, *state.job, call); !stored.ok()) {
      state.job.reset();
      return stored;
    }
    state.reporter = CallReporter::Start(environment);
    state.membership.reset(new Membership{
        .job = *state.job,
        .timeout = timeout,
        .checks = checks,
        .log = state.reporter ? state.reporter->log() : nullptr});
    const auto ended = std::make_shared<std::promise<void>>();
    state.calls_ended = ended->get_future();
    Share(state, {state.membership.get(),
                  [ended](Membership*) { ended->set_value(); }});
    return absl::OkStatus();
  });
}

absl::Status Finalize(const Call& call, Clock::time_point deliver_by) {
  return Exclusively([&](State& state) {
    if (state.job == nullptr) return AwaitDeliveries(state, call, deliver_by);
    Share(state, nullptr);
    Failure& failure = state.job->failure();
    absl::Status status;
    {
      const Failure::Listener listener(call.failure, failure);
      if (state.calls_ended.wait_until(call.deadline.time()) !=
          std::future_status::ready) {
        status = absl::DeadlineExceededError(absl::StrFormat(
            "Calls were still under way after %s, and were cancelled. Wait "
            "for them before leaving the job.",
            call.deadline.ToString()));
        failure.Set(absl::CancelledError("This process has left the job."));
        state.calls_ended.wait();
      }
      std::ranges::move(
          state.membership->groups.CloseAll({call.deadline, failure}),
          std::back_inserter(state.deliveries));
    }
    status.Update(AwaitDeliveries(state, call, deliver_by));
    state.reporter.reset();
    state.membership.reset();
    if (BackgroundCheck::HasFailed()) {
      status = failure.status();
    } else {
      state.job->Detach();
    }
    state.left = std::move(state.job);
    return status;
  });
}

absl::Status Abandon() {
  return Exclusively(
      [](State& state) { return AbandonBy(state, Clock::time_point::max()); });
}

absl::StatusOr<std::shared_ptr<Membership>> CurrentMembership() {
  State& state = *StatePointer();
  const std::lock_guard lock(state.mutex);
  if (state.shared != nullptr) return state.shared;
  return absl::FailedPreconditionError(
      "This process is not in a job. Call muster_init() first.");
}

void RenewExitHandler() {
  static bool uses_gpu = true;
  on_exit(AtExit, &uses_gpu);
}

}  // namespace muster::worker
