#include "worker/nccl/communicator.h"

#include <algorithm>
#include <future>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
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

// An id's listener serves its ranks one by one, and slows them down past 256.
absl::StatusOr<int> RanksPerId(const Environment& environment) {
  constexpr char kVariable[] = "MUSTER_RANKS_PER_NCCL_ID";
  return ParseInt(kVariable, Lookup(environment, kVariable).value_or("256"), 1,
                  kMaxWorldSize);
}

// NCCL gives each id a block of positions, the larger blocks first.
bool StartsBlock(int position, int size, int ids) {
  const int smaller = size / ids;
  const int in_larger = size % ids * (smaller + 1);
  return position < in_larger ? position % (smaller + 1) == 0
                              : (position - in_larger) % smaller == 0;
}

}  // namespace

Communicator::Communicator(const Team& team, Milliseconds grace)
    : team_(team), watchdog_(team.own_rank(), grace) {}

Communicator::~Communicator() {
  if (comm_ != nullptr) {
    const Watchdog::Scope watched(watchdog_, Deadline(Milliseconds(0)));
    Abort();
  }
  Release(Deadline(kReleaseTime));
}

absl::StatusOr<std::unique_ptr<Communicator>> Communicator::Connect(
    Job& job, const Team& team, const Call& call) {
  ASSIGN_OR_RETURN(const Milliseconds timeout,
                   DefaultTimeout(job.environment()));
  std::unique_ptr<Communicator> self(new Communicator(
      team, std::clamp(timeout, kShortestGrace, kLongestGrace)));

  Meeting meeting = {.name = "nccl"};
  const absl::Status prepared =
      self->Watched(call, [&] { return self->Prepare(job, meeting); });
  meeting.problem = std::string(prepared.message());
  ASSIGN_OR_RETURN(const auto ids, job.Meet(team, meeting, call));
  RETURN_IF_ERROR(prepared);
  RETURN_IF_ERROR(
      self->Watched(call, [&] { return self->AbortOnError(self->Init(ids)); }));
  return self;
}

absl::Status Communicator::Watched(const Call& call,
                                   absl::FunctionRef<absl::Status()> steps) {
  const Watchdog::Scope watched(watchdog_, call.deadline);
  const Failure::Listener listener(
      call.failure, [this](const absl::Status&) { watchdog_.Hurry(); });
  call_ = &call;
  const absl::Cleanup forget = [this] { call_ = nullptr; };
  return steps();
}

// Does all that can fail on one rank alone, while the others can still be told.
absl::Status Communicator::Prepare(const Job& job, Meeting& meeting) {
  ASSIGN_OR_RETURN(const int device, ChooseDevice(job.placement().device));
  ASSIGN_OR_RETURN(nccl_, LoadNccl());
  ASSIGN_OR_RETURN(gpu_, Gpu::Open(device));
  ASSIGN_OR_RETURN(meeting.gpu, gpu_->BusId());
  meeting.nccl_version = nccl_->version;

  ASSIGN_OR_RETURN(const int ranks_per_id, RanksPerId(job.environment()));
  const int ids = nccl_->comm_init_rank_scalable == nullptr
                      ? 1
                      : (team_.size() + ranks_per_id - 1) / ranks_per_id;
  if (StartsBlock(team_.own_position(), team_.size(), ids)) {
    ASSIGN_OR_RETURN(meeting.value, nccl_->MintId());
  }
  return absl::OkStatus();
}

absl::Status Communicator::Init(const std::vector<std::string>& ids) {
  std::vector<nccl::UniqueId> unique_ids;
  for (const std::string& id : ids) {
    if (id.size() != nccl::kUniqueIdBytes) break;
    id.copy(unique_ids.emplace_back().internal, id.size());
  }
  if (ids.empty() || unique_ids.size() != ids.size() ||
      (ids.size() > 1 && nccl_->comm_init_rank_scalable == nullptr)) {
    return absl::InternalError("The master handed out unusable NCCL ids.");
  }
  nccl::Config config;
  config.blocking = 0;
  const int position = team_.own_position();
  return Launched(
      ids.size() == 1
          ? nccl_->comm_init_rank_config(&comm_, team_.size(), unique_ids[0],
                                         position, &config)
          : nccl_->comm_init_rank_scalable(&comm_, team_.size(), position,
                                           static_cast<int>(ids.size()),
                                           unique_ids.data(), &config),
      "connect the ranks");
}

absl::Status Communicator::Run(const Call& call,
                               absl::FunctionRef<absl::Status()> work) {
  return Watched(call, [&] { return AbortOnError(Launch(work)); });
}

absl::Status Communicator::Launch(absl::FunctionRef<absl::Status()> work) {
  RETURN_IF_ERROR(gpu_->MakeCurrent());
  if (call_->after_caller) RETURN_IF_ERROR(call_->after_caller(gpu_->stream()));
  RETURN_IF_ERROR(work());
  if (call_->on_launched) {
    ASSIGN_OR_RETURN(StreamOrderer after_us,
                     MarkStream(gpu_->device(), gpu_->stream()));
    call_->on_launched(std::move(after_us));
  }
  RETURN_IF_ERROR(Finish());
  return gpu_->TrimScratch();
}

absl::Status Communicator::Launched(nccl::Result result, const char* action) {
  RETURN_IF_ERROR(nccl_->Check(result, action));
  RETURN_IF_ERROR(Await(action, [] { return true; }));
  // Some releases keep a launch in this thread's own storage until the next use
  // of the communicator. That may come on another thread, so use it now.
  int size = 0;
  return nccl_->Check(nccl_->comm_count(comm_, &size), action);
}

absl::Status Communicator::Finish() {
  return Await("finish the transfer", [this] { return gpu_->Idle(); });
}

absl::Status Communicator::Await(
    const char* action, absl::FunctionRef<absl::StatusOr<bool>()> done) {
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
    RETURN_IF_ERROR(call_->failure.status());
    if (call_->deadline.Passed()) {
      return absl::DeadlineExceededError(absl::StrFormat(
          "NCCL could not %s on rank %d in %s. Check that all ranks make the "
          "same calls (MUSTER_CHECK=1 does) and can reach each other, or raise "
          "MUSTER_TIMEOUT.",
          action, team_.own_rank(), call_->deadline.ToString()));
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

absl::Status Communicator::AbortOnError(absl::Status status) {
  if (status.ok()) return status;
  Abort();
  if (absl::IsDeadlineExceeded(status)) return status;
  return call_->failure.CauseOr(std::move(status));
}

void Communicator::Close(const Call& call) {
  Watched(call, [&] {
    // Every operation has already finished, so an abort loses nothing here.
    if (!call.failure.status().ok() || !gpu_->MakeCurrent().ok() ||
        !Launched(nccl_->comm_finalize(comm_), "finish").ok()) {
      Abort();
    }
    return absl::OkStatus();
  }).IgnoreError();
  Release(Deadline(std::min(call.deadline.Left(), kReleaseTime)));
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
