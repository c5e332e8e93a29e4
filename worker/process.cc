#include "worker/process.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "common/environment.h"
#include "common/status_macros.h"
#include "worker/nccl/gpu.h"

namespace muster::worker {
namespace {

constexpr Milliseconds kFinalizeTimeout = std::chrono::seconds(10);

struct State {
  // Held by the one thread that joins, leaves or runs a collective. That thread
  // alone uses the fields down to `mutex`.
  std::atomic_flag busy;
  Milliseconds timeout{};
  std::unique_ptr<Group> world;
  std::unique_ptr<Job> left;  // the previous job, whose agent may still run
  bool exit_handler_follows_cuda = false;

  // Guards changes to `job`, and its use by other threads. Never held for long.
  std::mutex mutex;
  std::unique_ptr<Job> job;
};

void AtExit(int status, void* unused);

// Never destroyed: other threads and exit handlers may use it to the last.
State*& StatePointer();

void AfterForkInChild() {
  // The parent's threads are gone, so its objects can only be left behind.
  const State& inherited = *std::exchange(StatePointer(), new State);
  if (inherited.job != nullptr) inherited.job->CloseAfterFork();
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
        "Another thread is in a muster call. Make one call at a time, in the "
        "same order on every rank.");
  }
  const absl::Cleanup done = [&state] { state.busy.clear(); };
  return work(state);
}

absl::Status NotInJob() {
  return absl::FailedPreconditionError(
      "This process is not in a job. Call muster_init() first.");
}

std::unique_ptr<Job> ExchangeJob(State& state, std::unique_ptr<Job> job) {
  const std::lock_guard lock(state.mutex);
  return std::exchange(state.job, std::move(job));
}

void AtExit(int status, void* /*unused*/) {
  if ((status & 0xff) != 0 || Finalize({}).ok()) return;
  State& state = *StatePointer();  // another thread is still in a call
  const std::lock_guard lock(state.mutex);
  if (state.job != nullptr) state.job->Detach();
}

}  // namespace

absl::Status Init(const CallOptions& options) {
  return Exclusively([&](State& state) {
    if (state.job != nullptr) {
      return absl::FailedPreconditionError(
          "This process is already in a job. Call muster_finalize() first.");
    }
    const Environment environment = CurrentEnvironment();
    ASSIGN_OR_RETURN(state.timeout, DefaultTimeout(environment));
    const Deadline deadline(options.timeout.value_or(state.timeout));
    if (state.left != nullptr) {
      RETURN_IF_ERROR(state.left->WaitForOwnAgent(deadline));
      state.left.reset();
    }
    ASSIGN_OR_RETURN(auto job, Job::Join(environment, deadline));
    state.world = std::make_unique<Group>(*job);
    ExchangeJob(state, std::move(job));
    return absl::OkStatus();
  });
}

absl::Status Finalize(const CallOptions& options) {
  return Exclusively([&](State& state) {
    if (state.job == nullptr) return absl::OkStatus();
    state.world->Close(Deadline(options.timeout.value_or(kFinalizeTimeout)));
    state.world.reset();
    state.job->Detach();
    state.left = ExchangeJob(state, nullptr);
    return absl::OkStatus();
  });
}

absl::Status Abandon() {
  return Exclusively([](State& state) {
    state.world.reset();
    ExchangeJob(state, nullptr);
    return absl::OkStatus();
  });
}

int PlacementField(int Placement::* field) {
  State& state = *StatePointer();
  const std::lock_guard lock(state.mutex);
  return state.job == nullptr ? -1 : state.job->placement().*field;
}

absl::StatusOr<int> Device() {
  const int wanted = PlacementField(&Placement::device);
  if (wanted < 0) return NotInJob();
  return ChooseDevice(wanted);
}

absl::Status WithGroup(
    muster_group group, const CallOptions& options,
    absl::FunctionRef<absl::Status(Group&, const Call&)> collective) {
  return Exclusively([&](State& state) {
    if (state.job == nullptr) return NotInJob();
    if (group != MUSTER_WORLD) {
      return absl::InvalidArgumentError(
          absl::StrFormat("There is no group %d. Pass MUSTER_WORLD.", group));
    }
    absl::Status status = collective(
        *state.world,
        {Deadline(options.timeout.value_or(state.timeout)), options.stream});
    // Exit handlers run newest first, and ours must run while CUDA still works.
    if (state.world->gpu_connected() &&
        !std::exchange(state.exit_handler_follows_cuda, true)) {
      on_exit(AtExit, nullptr);
    }
    return status;
  });
}

}  // namespace muster::worker
