#include "worker/steps/loop.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/snapshot/checkpoints.h"
#include "common/status_macros.h"
#include "worker/collectives/operation.h"
#include "worker/steps/stop_signal.h"

namespace muster::worker {
namespace {

using proto::LoopPlan;
using Action = StepCursor::Action;

constexpr Milliseconds kBeatInterval(50);
// For the master to say which ranks are missing.
constexpr Milliseconds kExplanationTime = std::chrono::seconds(3);
// Schedulers send SIGTERM several times at once. A later one means now, and is
// the way to end a step that hangs.
constexpr Milliseconds kRepeatTime = std::chrono::seconds(3);
// For the agent's signal to come, once a rank has failed.
constexpr Milliseconds kSignalTime = std::chrono::seconds(5);
// Ranks that all leave a loop early do so within this time.
constexpr Milliseconds kLeavingTime = std::chrono::seconds(10);

std::atomic<pid_t> process_in_loop = 0;

absl::Time Now() {
  return absl::UnixEpoch() + absl::FromChrono(Clock::now().time_since_epoch());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Loop>> Loop::Open(LoopSettings settings) {
  if (process_in_loop.exchange(getpid()) == getpid()) {
    return absl::FailedPreconditionError(
        "This process is in another loop of steps. End or free that first.");
  }
  std::unique_ptr<Loop> loop(new Loop(std::move(settings)));
  const bool has_agent =
      Lookup(loop->settings_.environment, kAgentSocketVariable).has_value();
  StopSignalFd();
  {
    // The link's thread must not send before link_ is set.
    const std::lock_guard lock(loop->mutex_);
    ASSIGN_OR_RETURN(loop->link_, (has_agent ? LinkToAgent : LinkToFolder)(
                                      loop->settings_, *loop));
  }
  return loop;
}

Loop::~Loop() {
  std::unique_lock lock(mutex_);
  const bool stopped = cursor_ && cursor_->plan().phase() == LoopPlan::STOPPED;
  failure_ = absl::CancelledError();
  lock.unlock();
  link_.reset();
  stopped ? DiscardStopSignal() : ReleaseStopSignal();
  process_in_loop = 0;
}

void Loop::OnStart(const proto::LoopReply::Start& start) {
  const std::lock_guard lock(mutex_);
  start_ = start;
  HoldStopSignal();
}

void Loop::OnPlan(const LoopPlan& plan) {
  if (!plan.error().empty())
    return OnFailure(absl::FailedPreconditionError(plan.error()));
  if (IsOver(plan) && plan.phase() != LoopPlan::STOPPED) ReleaseStopSignal();
  const std::lock_guard lock(mutex_);
  // A loop that is abandoned before it runs is about to get a signal.
  if (!failure_.ok() || (!cursor_ && plan.phase() != LoopPlan::RUNNING)) return;
  if (cursor_) {
    cursor_->OnPlan(plan);
  } else {
    cursor_.emplace(plan);
  }
  SendStatus();
  changed_.notify_all();
}

void Loop::OnFailure(const absl::Status& failure) {
  ReleaseStopSignal();
  const std::lock_guard lock(mutex_);
  failure_.Update(failure);
  changed_.notify_all();
}

void Loop::OnSignal() {
  const std::lock_guard lock(mutex_);
  if (!failure_.ok() || !cursor_) return;
  signalled_at_ = std::min(signalled_at_, Clock::now());
  if (Clock::now() - signalled_at_ > kRepeatTime) return ReleaseStopSignal();
  cursor_->OnSignal();
  SendStatus();
}

uint64_t Loop::Boundary() {
  const std::lock_guard lock(mutex_);
  return cursor_ ? cursor_->boundary() : 0;
}

absl::StatusOr<std::optional<muster_loop_start>> Loop::Await(
    Clock::time_point until) {
  std::unique_lock lock(mutex_);
  while (failure_.ok() && !cursor_) {
    if (Wait(lock, until)) continue;
    if (!deadline_ || !deadline_->Passed()) {
      if (Clock::now() >= until) return std::nullopt;
    } else if (std::exchange(timed_out_, true)) {
      failure_ = absl::DeadlineExceededError(absl::StrFormat(
          "The loop did not start within %s. Check that every rank runs it, "
          "and that %s answers, or raise MUSTER_TIMEOUT.",
          Deadline(settings_.timeout).ToString(), settings_.options.folder()));
    } else {
      proto::LoopStatus status;
      status.set_timed_out(true);
      link_->Send(status);
      deadline_.emplace(kExplanationTime);
    }
  }
  if (!failure_.ok() || !cursor_) return failure_;
  const LoopPlan plan = cursor_->plan();
  lock.unlock();
  deadline_.reset();
  timed_out_ = false;
  if (!started_ && plan.has_from()) RETURN_IF_ERROR(OpenSaved(plan));
  started_ = true;
  return muster_loop_start{
      .step = static_cast<int64_t>(plan.from().step()),
      .saved_world_size = static_cast<int32_t>(plan.from_world_size()),
      .rank = static_cast<int32_t>(start_.rank()),
      .world_size = static_cast<int32_t>(start_.world_size())};
}

absl::Status Loop::OpenSaved(const LoopPlan& plan) {
  if (!start_.has_state()) {
    ASSIGN_OR_RETURN(saved_,
                     SavedState::Open(CheckpointPath(settings_.options.folder(),
                                                     plan.from().step())));
    return saved_->CheckFits(start_.world_size());
  }
  proto::Snapshot own;
  *own.mutable_id() = plan.from();
  own.set_world_size(plan.from_world_size());
  *own.add_ranks() = start_.state();
  saved_ = std::make_unique<SavedState>(
      std::move(own),
      [this](const proto::Part& part) { return link_->Read(part); });
  return absl::OkStatus();
}

absl::StatusOr<std::optional<muster_loop_action>> Loop::Advance(
    int64_t done, bool last, Clock::time_point until) {
  saved_.reset();
  std::unique_lock lock(mutex_);
  if (!started_ || !cursor_ || pause_began_) {
    return absl::FailedPreconditionError(
        started_ ? "The snapshot has not been committed."
                 : "The loop has not started. Await it first.");
  }
  if (std::cmp_not_equal(done, cursor_->boundary())) {
    return Invalid("%d steps are said to be done, but it should be %d.", done,
                   cursor_->boundary());
  }
  Beat();
  Action action = Action::kWait;
  while (true) {
    RETURN_IF_ERROR(failure_);
    action = cursor_->Advance(last, Now());
    SendStatus();
    if (action == Action::kFinish &&
        cursor_->plan().phase() == LoopPlan::ABANDONED) {
      // The code after the loop would take the last step for saved. If a rank
      // has failed, a signal is on its way, and this one is not to be blamed.
      if (!std::exchange(timed_out_, true)) deadline_.emplace(kSignalTime);
      if (deadline_ && deadline_->Passed()) {
        failure_ = absl::AbortedError(
            "Another rank has failed or left the loop, so its last step cannot "
            "be saved. All ranks must end the loop after the same step.");
        return failure_;
      }
    } else if (action != Action::kWait) {
      break;
    }
    if (Wait(lock, until)) continue;
    if (!timed_out_ && deadline_ && deadline_->Passed()) {
      return failure_ = absl::DeadlineExceededError(absl::StrFormat(
                 "After step %d, the snapshot was not finished within %s. "
                 "Check that all ranks have the same steps, and that %s "
                 "answers, or raise MUSTER_TIMEOUT.",
                 done - 1, deadline_->ToString(), settings_.options.folder()));
    }
    if (Clock::now() >= until) return std::nullopt;
  }
  deadline_.reset();
  if (action == Action::kFinish) return MUSTER_LOOP_FINISHED;
  if (action == Action::kStop) return MUSTER_LOOP_STOPPED;
  if (action == Action::kSave) {
    pause_began_ = Clock::now();
    reserved_.clear();
    return MUSTER_LOOP_SAVE;
  }
  if (IsOver(cursor_->plan())) WarnIfUnprotected();
  return MUSTER_LOOP_RUN;
}

absl::StatusOr<void*> Loop::Reserve(const std::string& name, size_t size) {
  if (!pause_began_) return absl::FailedPreconditionError("No save is due.");
  if (!IsPartName(name) || size == 0 || reserved_.size() == kMaxParts ||
      !reserved_.insert(name).second) {
    return Invalid(
        "A rank has up to %d parts, none empty, each with its own name of up "
        "to 32 lower-case letters. Part '%s' breaks that rule.",
        kMaxParts, name);
  }
  const Clock::time_point began = Clock::now();
  proto::Part part;
  part.set_name(name);
  part.set_size(size);
  ASSIGN_OR_RETURN(const UniqueFd file, link_->Reserve(part));
  if (!file.valid()) {
    pause_began_.reset();
    const std::lock_guard lock(mutex_);
    if (cursor_) cursor_->OnNotSaved();
    SendStatus();
    return nullptr;
  }
  ASSIGN_OR_RETURN(const std::span<std::byte> bytes, buffers_.Map(file.get()));
  *pause_began_ += Clock::now() - began;
  return bytes.data();
}

absl::Status Loop::Commit() {
  const std::lock_guard lock(mutex_);
  if (!pause_began_ || !cursor_)
    return absl::FailedPreconditionError("No save is due.");
  cursor_->OnSaved(absl::FromChrono(Clock::now() - *pause_began_));
  pause_began_.reset();
  SendStatus();
  link_->Commit(cursor_->boundary());
  return absl::OkStatus();
}

bool Loop::Wait(std::unique_lock<std::mutex>& lock, Clock::time_point until) {
  if (!deadline_) deadline_.emplace(settings_.timeout);
  // The other ranks and the folder are no reason to call this rank hung.
  Beat();
  return changed_.wait_until(
             lock, std::min({until, next_beat_, deadline_->time()})) ==
         std::cv_status::no_timeout;
}

void Loop::SendStatus() {
  if (!cursor_) return;
  const std::string status = cursor_->status().SerializeAsString();
  if (std::exchange(status_sent_, status) != status)
    link_->Send(cursor_->status());
}

void Loop::Beat() {
  if (Clock::now() < next_beat_) return;
  next_beat_ = Clock::now() + kBeatInterval;
  muster_heartbeat();
}

void Loop::WarnIfUnprotected() {
  warn_at_ = warn_at_.value_or(Clock::now() + kLeavingTime);
  if (Clock::now() < *warn_at_) return;
  warn_at_ = Clock::time_point::max();
  Say(absl::StrFormat(
      "warning: rank %d goes on without snapshots, since another rank has left "
      "the loop.",
      start_.rank()));
}

}  // namespace muster::worker
