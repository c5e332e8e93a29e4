#include "worker/nccl/communicator.h"

#include <algorithm>
#include <future>
#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "worker/core/signals.h"

namespace muster::worker {
namespace {

constexpr Milliseconds kShortestGrace = std::chrono::seconds(5);
constexpr Milliseconds kLongestGrace = std::chrono::seconds(30);
constexpr Milliseconds kReleaseTime = std::chrono::seconds(5);

// Spins through a short wait, and sleeps through a small share of a long one.
void Pause(Clock::time_point start) {
  const Clock::duration waited = Clock::now() - start;
  if (waited < Milliseconds(1)) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(
        std::min<Clock::duration>(waited / 64, Milliseconds(1)));
  }
}

}  // namespace

Communicator::Communicator(Job& job, Milliseconds grace)
    : job_(job),
      watchdog_(job.placement().rank, grace),
      listener_(job.failure(), [this] { watchdog_.Hurry(); }) {}

Communicator::~Communicator() {
  if (comm_ != nullptr) {
    const Watchdog::Scope watched(watchdog_, Deadline(Milliseconds(0)));
    Abort();
  }
  Release(Deadline(kReleaseTime));
}

absl::StatusOr<std::unique_ptr<Communicator>> Communicator::Connect(
    Job& job, const Deadline& deadline) {
  ASSIGN_OR_RETURN(const Milliseconds timeout,
                   DefaultTimeout(job.environment()));
  std::unique_ptr<Communicator> self(new Communicator(
      job, std::clamp(timeout, kShortestGrace, kLongestGrace)));

  Meeting meeting = {.name = "nccl"};
  absl::Status prepared;
  {
    const Watchdog::Scope watched(self->watchdog_, deadline);
    prepared = self->Prepare(meeting);
  }
  meeting.problem = std::string(prepared.message());
  ASSIGN_OR_RETURN(const std::string id, job.Meet(meeting, deadline));
  RETURN_IF_ERROR(prepared);

  const Watchdog::Scope watched(self->watchdog_, deadline);
  if (absl::Status status = self->Init(id, deadline); !status.ok()) {
    return self->Fail(std::move(status));
  }
  return self;
}

// Does all that can fail on one rank alone, while the others can still be told.
absl::Status Communicator::Prepare(Meeting& meeting) {
  ASSIGN_OR_RETURN(const int device, ChooseDevice(job_.placement().device));
  ASSIGN_OR_RETURN(nccl_, LoadNccl());
  ASSIGN_OR_RETURN(gpu_, Gpu::Open(device));
  ASSIGN_OR_RETURN(meeting.gpu, gpu_->BusId());
  meeting.nccl_version = nccl_->version;
  if (rank() == 0) {
    ASSIGN_OR_RETURN(meeting.value, nccl_->MintId());
  }
  return absl::OkStatus();
}

absl::Status Communicator::Init(const std::string& id,
                                const Deadline& deadline) {
  nccl::UniqueId unique_id = {};
  if (id.size() != sizeof unique_id.internal) {
    return absl::InternalError(absl::StrFormat(
        "The master handed out an NCCL id of %d bytes.", id.size()));
  }
  id.copy(unique_id.internal, id.size());
  nccl::Config config;
  config.blocking = 0;
  return Launched(
      nccl_->comm_init_rank_config(&comm_, job_.placement().world_size,
                                   unique_id, rank(), &config),
      "connect the ranks", deadline);
}

absl::Status Communicator::Run(const Call& call,
                               absl::FunctionRef<absl::Status()> work) {
  const Watchdog::Scope watched(watchdog_, call.deadline);
  absl::Status status = gpu_->MakeCurrent();
  if (status.ok()) {
    status = gpu_->Follow(static_cast<cuda::Stream>(call.stream));
  }
  if (status.ok()) status = work();
  if (status.ok()) status = Finish(call.deadline);
  return status.ok() ? status : Fail(std::move(status));
}

absl::Status Communicator::Launched(nccl::Result result, const char* action,
                                    const Deadline& deadline) {
  RETURN_IF_ERROR(nccl_->Check(result, action));
  return Await(action, deadline, [] { return true; });
}

absl::Status Communicator::Finish(const Deadline& deadline) {
  return Await("finish the transfer", deadline,
               [this] { return gpu_->Idle(); });
}

absl::Status Communicator::Await(
    const char* action, const Deadline& deadline,
    absl::FunctionRef<absl::StatusOr<bool>()> done) {
  const Clock::time_point start = Clock::now();
  // A kernel that gave up also ends, so ask NCCL once more after it has.
  for (bool finished = false;;) {
    nccl::Result state = nccl::Result::kInProgress;
    RETURN_IF_ERROR(
        nccl_->Check(nccl_->comm_get_async_error(comm_, &state), action));
    RETURN_IF_ERROR(nccl_->Check(state, action));
    if (state == nccl::Result::kSuccess) {
      if (finished) return absl::OkStatus();
      ASSIGN_OR_RETURN(finished, done());
      if (finished) continue;
    }
    RETURN_IF_ERROR(job_.failure().status());
    if (deadline.Passed()) {
      return absl::DeadlineExceededError(absl::StrFormat(
          "NCCL could not %s on rank %d in %s. Check that all ranks make the "
          "same calls and can reach each other, or raise MUSTER_TIMEOUT.",
          action, rank(), deadline.ToString()));
    }
    Pause(start);
  }
}

// Both steps can hang, and only the watchdog bounds them.
void Communicator::Abort() {
  watchdog_.Hurry();
  if (comm_ == nullptr) return;
  gpu_->MakeCurrent().IgnoreError();
  nccl_->comm_abort(std::exchange(comm_, nullptr));
  const Clock::time_point start = Clock::now();
  while (!gpu_->Idle().value_or(true)) Pause(start);
}

absl::Status Communicator::Fail(absl::Status error) {
  Abort();
  if (absl::IsDeadlineExceeded(error)) return error;
  return job_.failure().CauseOr(std::move(error));
}

void Communicator::Close(const Deadline& deadline) {
  {
    const Watchdog::Scope watched(watchdog_, deadline);
    // Every operation has already finished, so an abort loses nothing here.
    if (!job_.failure().status().ok() || !gpu_->MakeCurrent().ok() ||
        !Launched(nccl_->comm_finalize(comm_), "finish", deadline).ok()) {
      Abort();
    }
  }
  Release(deadline);
}

// Destroying may wait for the node's other ranks, and freeing for the program's
// own kernels. Neither is a fault, so a thread does both and may be left at it.
void Communicator::Release(const Deadline& deadline) {
  if (gpu_ == nullptr) return;
  std::promise<void> released;
  const std::future<void> future = released.get_future();
  std::thread thread;
  {
    const AllSignalsBlocked blocked;
    thread = std::thread([nccl = nccl_, comm = std::exchange(comm_, nullptr),
                          gpu = std::move(gpu_),
                          released = std::move(released)]() mutable {
      if (comm != nullptr && gpu->MakeCurrent().ok()) nccl->comm_destroy(comm);
      gpu.reset();
      released.set_value();
    });
  }
  if (future.wait_until(deadline.time()) == std::future_status::ready) {
    thread.join();
  } else {
    thread.detach();
  }
}

}  // namespace muster::worker
