#include "worker/core/work.h"

#include <deque>
#include <exception>
#include <new>
#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "worker/core/signals.h"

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

void Work::Run() {
  // Released last: the functions may own things that need what it keeps alive.
  const std::shared_ptr<void> keep_alive = std::move(task_.keep_alive);
  Task task = std::exchange(task_, {});
  std::unique_lock lock(mutex_);
  started_ = true;
  if (result_) {
    const absl::Status cause = *result_;
    lock.unlock();
    if (task.skip) task.skip(cause);
    return;
  }
  lock.unlock();

  std::optional<Failure::Listener> listener;
  if (task.job_failure != nullptr) {
    listener.emplace(*task.job_failure, failure_);
  }
  const auto on_launched = [this](StreamOrderer orderer) {
    const std::lock_guard guard(mutex_);
    orderer_ = std::move(orderer);
    changed_.notify_all();
  };
  ++running_here;
  absl::Status result = RunCatching(
      task,
      {.deadline = deadline_, .failure = failure_, .on_launched = on_launched});
  --running_here;
  listener.reset();
  task = {};

  lock.lock();
  orderer_ = nullptr;
  result_ = std::move(result);
  lock.unlock();
  changed_.notify_all();
}

// A task that runs sees to its own deadline; one that waits its turn cannot.
void Work::AwaitLocked(std::unique_lock<std::mutex>& lock,
                       Clock::time_point until,
                       const std::function<bool()>& enough) {
  changed_.wait_until(lock, std::min(until, deadline_.time()), enough);
  if (!started_ && !result_ && deadline_.Passed()) {
    result_ = absl::DeadlineExceededError(absl::StrFormat(
        "After %s, the call was still waiting for an earlier one. Wait for "
        "that one to learn why.",
        deadline_.ToString()));
    changed_.notify_all();
  }
  if (until == Clock::time_point::max()) {
    changed_.wait(lock, enough);
  } else {
    changed_.wait_until(lock, until, enough);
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

struct Lane::Queue {
  void Serve() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return works.empty() ? closed : !busy; });
      if (works.empty()) return;
      std::shared_ptr<Work> work = std::move(works.front());
      works.pop_front();
      Run(std::move(work), lock);
    }
  }

  void Run(std::shared_ptr<Work> work, std::unique_lock<std::mutex>& lock) {
    busy = true;
    lock.unlock();
    work->Run();
    work.reset();
    lock.lock();
    busy = false;
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::shared_ptr<Work>> works;
  bool busy = false;
  bool has_thread = false;
  bool closed = false;
};

Lane::Lane() : queue_(std::make_shared<Queue>()) {}

Lane::~Lane() {
  const std::lock_guard lock(queue_->mutex);
  queue_->closed = true;
  queue_->changed.notify_one();
}

void Lane::Enqueue(std::shared_ptr<Work> work) {
  // Once it is queued, the work may run and release what owns this lane.
  const std::shared_ptr<Queue> queue = queue_;
  {
    const std::lock_guard lock(queue->mutex);
    if (!queue->has_thread) {
      const AllSignalsBlocked blocked;
      std::thread([queue] { queue->Serve(); }).detach();
      queue->has_thread = true;
    }
    queue->works.push_back(std::move(work));
  }
  queue->changed.notify_one();
}

void Lane::RunOrEnqueue(std::shared_ptr<Work> work) {
  const std::shared_ptr<Queue> queue = queue_;
  std::unique_lock lock(queue->mutex);
  if (queue->busy || !queue->works.empty()) {
    lock.unlock();
    return Enqueue(std::move(work));
  }
  queue->Run(std::move(work), lock);
  if (!queue->works.empty()) queue->changed.notify_one();
}

}  // namespace muster::worker
