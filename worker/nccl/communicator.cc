#include "worker/nccl/communicator.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "worker/core/polling.h"
#include "worker/nccl/ids.h"

namespace muster::worker {
namespace {

using std::chrono::seconds;

constexpr Milliseconds kShortestGrace = seconds(5);
constexpr Milliseconds kLongestGrace = seconds(30);
constexpr Milliseconds kShortestRelease(250);
constexpr Milliseconds kReleaseTime = seconds(5);
// NCCL's kernels notice an abort within milliseconds.
constexpr Milliseconds kAbortTime = seconds(1);
// NCCL's threads notice an abort as quickly, unless they are in a call into
// CUDA.
constexpr Milliseconds kLaunchTime = seconds(3);
// CUDA blocks at about a thousand queued operations, and each step also queues
// events.
constexpr uint64_t kMostSteps = 256;
// A launch that fails stops earlier kernels a moment before NCCL reports the
// error.
constexpr Milliseconds kErrorDelay(100);
// Most launches take less than this, and should not pay for polling earlier
// calls.
constexpr std::chrono::microseconds kShortWait(100);

constexpr char kFinish[] = "finish the transfer";

}  // namespace

// A call that has been launched on the stream, and has not yet been seen to
// end.
struct Communicator::InFlightCall {
  InFlightCall(Communicator& owner, const Call& launch, Event last)
      : comm(owner.shared_from_this()),
        call{.deadline = launch.deadline,
             .failure = launch.failure,
             .cancel_earlier = launch.cancel_earlier},
        number(owner.calls_launched_++),
        last_step(owner.steps_begun_),
        end(std::move(last)),
        watched(owner.watchdog_, launch.deadline) {}

  const std::shared_ptr<Communicator> comm;
  const Call call;
  const uint64_t number;
  const uint64_t last_step;
  const Event end;
  const Watchdog::Scope watched;
  std::optional<Clock::time_point> left_gpu_at;
  absl::Status own_error;
};

Communicator::Communicator(const GroupMembers& members, Milliseconds grace)
    : members_(members), watchdog_(members.own_rank(), grace) {}

Communicator::~Communicator() {
  if (gpus_.empty()) return;
  const absl::Status cause = absl::CancelledError(
      "One of its calls was cancelled, or timed out before its launch.");
  // The others would wait for that call until their deadlines.
  if (notice_ && abort_ == nullptr && notice_->job_goes_on())
    notice_->Give(cause);
  Abort(cause);
  // Freeing waits for the kernels, which the abort stops first. Other ranks can
  // delay the rest of it, so the wait is short.
  abort_->Wait(failed_at_ + kShortestRelease);
  Handle::Release(std::move(gpus_))->Wait(Clock::now() + kAbortTime);
}

absl::StatusOr<std::shared_ptr<Communicator>> Communicator::Connect(
    Job& job, const GroupMembers& members, const Call& call) {
  ASSIGN_OR_RETURN(const Milliseconds timeout,
                   DefaultTimeout(job.environment()));
  std::shared_ptr<Communicator> self(new Communicator(
      members, std::clamp(timeout, kShortestGrace, kLongestGrace)));

  Meeting meeting = {.name = "nccl"};
  const absl::Status prepared =
      self->Watched(call, [&] { return self->Prepare(job, meeting); });
  meeting.problem = std::string(prepared.message());
  ASSIGN_OR_RETURN(const auto ids, job.Meet(members, meeting, call));
  RETURN_IF_ERROR(prepared);
  if (members.size() > 1 && !ids.empty()) self->notice_.emplace(job, ids[0]);
  RETURN_IF_ERROR(
      self->Watched(call, [&] { return self->StopOnError(self->Init(ids)); }));
  self->handle_->MarkConnected();
  return self;
}

absl::Status Communicator::Watched(const Call& call,
                                   absl::FunctionRef<absl::Status()> steps) {
  const Watchdog::Scope watched(watchdog_, call.deadline);
  const Failure::Listener listener(
      call.failure, [this](const absl::Status&) { watchdog_.ExpireNow(); });
  ASSIGN_OR_RETURN(const CudaLibrary* cuda, LoadCuda());
  const IgnoringCaptures ignoring(*cuda);
  call_ = &call;
  const absl::Cleanup forget = [this] { call_ = nullptr; };
  return steps();
}

// Does all that can fail on one rank alone, while the others can still be told.
absl::Status Communicator::Prepare(const Job& job, Meeting& meeting) {
  ASSIGN_OR_RETURN(const int device, ChooseDevice(job.placement().device));
  ASSIGN_OR_RETURN(nccl_, LoadNccl());
  ASSIGN_OR_RETURN(auto opened, Gpu::Open(device));
  gpus_.push_back(std::move(opened));
  handle_ = std::make_unique<Handle>(*nccl_, gpu());
  ASSIGN_OR_RETURN(meeting.gpu, gpu().Uuid());
  meeting.nccl_version = nccl_->version;
  return OfferId(*nccl_, job, members_, meeting);
}

absl::Status Communicator::Init(const std::vector<std::string>& values) {
  ASSIGN_OR_RETURN(std::vector<nccl::UniqueId> ids, ReadIds(*nccl_, values));
  nccl::Config config;
  config.blocking = 0;
  const int position = members_.own_position();
  return Launch("connect the ranks", [&](nccl::Comm& comm) {
    return ids.size() == 1
               ? nccl_->comm_init_rank_config(&comm, members_.size(), ids[0],
                                              position, &config)
               : nccl_->comm_init_rank_scalable(
                     &comm, members_.size(), position,
                     static_cast<int>(ids.size()), ids.data(), &config);
  });
}

absl::Status Communicator::Run(const Call& call,
                               absl::FunctionRef<absl::Status()> work) {
  return Watched(call, [&] { return StopOnError(LaunchCall(work)); });
}

absl::Status Communicator::LaunchCall(absl::FunctionRef<absl::Status()> work) {
  RETURN_IF_ERROR(error_);
  RETURN_IF_ERROR(gpu().MakeCurrent());
  if (call_->after_caller) RETURN_IF_ERROR(call_->after_caller(gpu().stream()));
  RETURN_IF_ERROR(work());
  const bool must_free = gpu().ScratchIsTooLargeToKeep();
  if (call_->on_launched) {
    ASSIGN_OR_RETURN(const Event end, gpu().Mark());
    call_->on_launched(end);
    // Freeing the scratch memory would wait for later calls too, so a call that
    // must free it finishes here, before they begin.
    if (call_->finish_later && !must_free) {
      const auto launched = std::make_shared<InFlightCall>(*this, *call_, end);
      call_->finish_later(
          [launched] { return launched->comm->Poll(*launched); });
      return absl::OkStatus();
    }
  }
  RETURN_IF_ERROR(Finish(gpu()));
  steps_ended_ = steps_begun_;
  // Earlier calls have ended too, and must be reported first.
  call_->PollEarlier();
  return must_free ? gpu().FreeScratch() : absl::OkStatus();
}

absl::Status Communicator::Launch(const char* action, Handle::Steps steps) {
  RETURN_IF_ERROR(LimitQueuedSteps());
  const nccl::Result result = handle_->Call(steps);
  RETURN_IF_ERROR(nccl_->Check(result, action));
  if (result == nccl::Result::kInProgress) {
    is_launching_ = true;
    RETURN_IF_ERROR(Await(action, [] { return true; }));
    is_launching_ = false;
  }
  // Some releases keep a launch in this thread's own storage until the next use
  // of the communicator. That may come on another thread, so use it now.
  int size = 0;
  return nccl_->Check(handle_->Call([&](nccl::Comm comm) {
    return nccl_->comm_count(comm, &size);
  }),
                      action);
}

absl::Status Communicator::LimitQueuedSteps() {
  if (steps_begun_ - steps_ended_ >= kMostSteps) {
    RETURN_IF_ERROR(Finish(gpu()));
    steps_ended_ = steps_begun_;
  }
  ++steps_begun_;
  return absl::OkStatus();
}

absl::Status Communicator::Finish(Gpu& which) {
  return Await(kFinish, [&] { return which.Idle(); });
}

absl::StatusOr<Gpu*> Communicator::Copier(size_t index) {
  while (gpus_.size() <= index + 1) {
    ASSIGN_OR_RETURN(auto opened, Gpu::Open(gpu().device()));
    gpus_.push_back(std::move(opened));
  }
  return gpus_[index + 1].get();
}

absl::Status Communicator::Await(
    const char* action, absl::FunctionRef<absl::StatusOr<bool>()> done) {
  const Clock::time_point start = Clock::now();
  // A kernel that gave up also ends, so ask NCCL once more after it has.
  for (bool finished = false;;) {
    ASSIGN_OR_RETURN(const nccl::Result state, State(action));
    if (state == nccl::Result::kSuccess) {
      if (finished) return absl::OkStatus();
      ASSIGN_OR_RETURN(finished, done());
      if (finished) continue;
    }
    if (Clock::now() - start > kShortWait) call_->PollEarlier();
    RETURN_IF_ERROR(error_);
    RETURN_IF_ERROR(CheckLimits(*call_, action));
    Pause(start);
  }
}

absl::StatusOr<nccl::Result> Communicator::State(const char* action) const {
  if (notice_) RETURN_IF_ERROR(notice_->status());
  const nccl::Result state = handle_->State();
  RETURN_IF_ERROR(nccl_->Check(state, action));
  return state;
}

absl::Status Communicator::CheckLimits(const Call& call,
                                       const char* action) const {
  RETURN_IF_ERROR(call.failure.status());
  if (!call.deadline.Passed()) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrFormat(
      "NCCL could not %s on rank %d in %s. Check that all ranks make the "
      "same calls (MUSTER_CHECK=1 does) and can reach each other, or raise "
      "MUSTER_TIMEOUT.",
      action, members_.own_rank(), call.deadline.ToString()));
}

std::optional<absl::Status> Communicator::Poll(InFlightCall& launched) {
  if (error_.ok()) {
    const absl::StatusOr<bool> ended = HasEnded(launched);
    if (ended.value_or(false)) {
      ++calls_ended_;
      steps_ended_ = std::max(steps_ended_, launched.last_step);
      return absl::OkStatus();
    }
    if (ended.ok() && launched.left_gpu_at) return std::nullopt;
    absl::Status problem =
        ended.ok() ? CheckLimits(launched.call, kFinish) : ended.status();
    if (problem.ok()) return std::nullopt;
    launched.own_error = Fail(launched.call, std::move(problem));
  }
  if (!HasStopped(launched.call)) return std::nullopt;
  return launched.own_error.ok() ? FailureOfOther(launched.call)
                                 : launched.own_error;
}

absl::StatusOr<bool> Communicator::HasEnded(InFlightCall& launched) {
  // Calls end in order, so only the first is polled. During a launch all are,
  // since each one's kErrorDelay counts from its own end.
  const bool is_first = launched.number == calls_ended_;
  if (!launched.left_gpu_at && (is_first || is_launching_)) {
    const IgnoringCaptures ignoring(gpu().cuda());
    ASSIGN_OR_RETURN(const bool has_left, launched.end.HasEnded());
    if (has_left) launched.left_gpu_at = Clock::now();
  }
  if (!is_first) return false;
  ASSIGN_OR_RETURN(const nccl::Result state, State(kFinish));
  // A later launch may stay in progress until its peers arrive, and they may be
  // waiting for this call to return. So after kErrorDelay without an error, the
  // call has succeeded.
  return launched.left_gpu_at &&
         (state == nccl::Result::kSuccess ||
          Clock::now() > *launched.left_gpu_at + kErrorDelay);
}

void Communicator::Abort(absl::Status cause) {
  if (abort_ != nullptr) return;
  error_ = std::move(cause);
  failed_at_ = Clock::now();
  watchdog_.ExpireNow();
  abort_ = handle_->Abort();
}

absl::Status Communicator::Fail(const Call& call, absl::Status symptom) {
  if (!error_.ok()) return FailureOfOther(call);
  if (notice_) notice_->Give(symptom);
  Abort(std::move(symptom));
  if (!absl::IsDeadlineExceeded(error_)) error_ = call.failure.CauseOr(error_);
  return error_;
}

absl::Status Communicator::FailureOfOther(const Call& call) const {
  RETURN_IF_ERROR(call.failure.status());
  return {error_.code(),
          absl::StrCat("Another call of the group failed: ", error_.message())};
}

// Checks the streams, since the abort itself returns only once the node's other
// ranks have aborted too.
bool Communicator::HasStopped(const Call& call) {
  const Clock::duration waited = Clock::now() - failed_at_;
  // A launch that was in progress might still reach the stream.
  if (is_launching_ && waited < kLaunchTime &&
      !abort_->Wait(Clock::time_point::min())) {
    return false;
  }
  const IgnoringCaptures ignoring(gpu().cuda());
  if (std::ranges::all_of(
          gpus_, [](const auto& gpu) { return gpu->Idle().value_or(true); })) {
    return true;
  }
  if (waited > kAbortTime && call.cancel_earlier) {
    call.cancel_earlier(absl::CancelledError(
        absl::StrCat("A later call on the GPU failed: ", error_.message())));
  }
  return false;
}

// On an error, aborts and waits for the GPU to stop. Only the watchdog bounds
// that wait.
absl::Status Communicator::StopOnError(absl::Status status) {
  if (status.ok()) return status;
  status = Fail(*call_, std::move(status));
  for (const auto start = Clock::now(); !HasStopped(*call_); Pause(start)) {
    call_->PollEarlier();
  }
  return status;
}

std::shared_ptr<Work> Communicator::Close(const Call& call) {
  const absl::Status failure = call.failure.status();
  // A cancellation only means that this rank is leaving early. What it has sent
  // must still be delivered.
  if (!error_.ok() || (!failure.ok() && !absl::IsCancelled(failure)) ||
      !State(kFinish).ok()) {
    return nullptr;
  }
  const auto destroy = handle_->Destroy(std::exchange(gpus_, {}));
  handle_.reset();
  const bool ended =
      destroy
          ->Wait(Clock::now() + std::clamp(call.deadline.Left(),
                                           kShortestRelease, kReleaseTime))
          .has_value();
  return may_hold_data_ && !ended ? destroy : nullptr;
}

}  // namespace muster::worker
