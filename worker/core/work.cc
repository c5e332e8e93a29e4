#include "worker/core/work.h"

#include <exception>
#include <new>
#include <utility>

#include "worker/core/polling.h"

namespace muster::worker {
namespace {

thread_local int running_here = 0;

absl::Status RunCatching(const Task& task, const Call& call) {
  try {
    return task.run(call);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("Out of host memory.");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace

Work::Work(Task task, const Deadline& deadline)
    : task_(std::move(task)), deadline_(deadline) {}

bool Work::RunsOnThisThread() { return running_here > 0; }

bool Work::Run(std::function<bool()> poll_earlier) {
  std::unique_lock lock(mutex_);
  started_ = true;
  const std::optional<absl::Status> ended_early = result_;
  lock.unlock();
  if (ended_early) {
    outcome_ = *ended_early;
    if (task_.skip) task_.skip(outcome_);
    End();
    return false;
  }

  if (task_.job_failure != nullptr) {
    listener_.emplace(*task_.job_failure, failure_);
  }
  const auto on_launched = [this](StreamOrderer orderer) {
    const std::lock_guard guard(mutex_);
    orderer_ = std::move(orderer);
    changed_.notify_all();
  };
  ++running_here;
  outcome_ = RunCatching(
      task_, {.deadline = deadline_,
              .failure = failure_,
              .on_launched = on_launched,
              .finish_later =
                  [this](Completion rest) { completion_ = std::move(rest); },
              .poll_earlier = std::move(poll_earlier)});
  --running_here;
  if (completion_) return true;
  End();
  return false;
}

bool Work::Poll() {
  if (!completion_) return true;
  const std::optional<absl::Status> result = completion_();
  if (!result) return false;
  outcome_.Update(*result);
  End();
  return true;
}

void Work::End() {
  // Released last: the functions may own things that need what it keeps alive.
  const std::shared_ptr<void> keep_alive = std::move(task_.keep_alive);
  completion_ = nullptr;
  listener_.reset();
  task_ = {};

  std::unique_lock lock(mutex_);
  orderer_ = nullptr;
  result_ = std::move(outcome_);
  lock.unlock();
  changed_.notify_all();
}

absl::Status Work::Precede(void* stream) {
  const std::lock_guard lock(mutex_);
  return orderer_ ? orderer_(stream) : absl::OkStatus();
}

// A running task enforces its own deadline. For one that is still queued, the
// waiter does so here.
void Work::AwaitLocked(std::unique_lock<std::mutex>& lock,
                       Clock::time_point until,
                       const std::function<bool()>& enough) {
  // A wait that is already over would still cost a system call.
  const auto wait_until = [&](Clock::time_point time) {
    if (time > Clock::now()) changed_.wait_until(lock, time, enough);
  };
  wait_until(std::min(until, deadline_.time()));
  if (!started_ && !result_ && deadline_.Passed()) {
    result_ = StillQueued(deadline_);
    changed_.notify_all();
  }
  if (until == Clock::time_point::max()) {
    changed_.wait(lock, enough);
  } else {
    wait_until(until);
  }
}

std::optional<absl::Status> Work::Wait(Clock::time_point until) {
  std::unique_lock lock(mutex_);
  AwaitLocked(lock, until, [this] { return result_.has_value(); });
  return result_;
}

absl::Status Work::Wait() {
  return Wait(Clock::time_point::max()).value_or(absl::UnknownError(""));
}

std::optional<absl::Status> Work::OrderStream(void* stream,
                                              Clock::time_point until) {
  std::unique_lock lock(mutex_);
  AwaitLocked(lock, until, [this] { return result_ || orderer_; });
  if (!orderer_) return result_;
  return orderer_(stream);
}

void Work::Cancel(const absl::Status& cause) {
  failure_.Set(cause);
  const std::lock_guard lock(mutex_);
  if (started_ || result_) return;
  result_ = cause;
  changed_.notify_all();
}

}  // namespace muster::worker
