#include "worker/core/work_queue.h"

#include <condition_variable>
#include <deque>
#include <list>
#include <thread>
#include <utility>

#include "worker/core/polling.h"
#include "worker/core/signals.h"

namespace muster::worker {
namespace {

// Enough to keep a GPU busy, and few enough to poll all of them often.
constexpr size_t kMostInFlight = 128;
// Between back-to-back launches, polling more often would slow them.
constexpr std::chrono::microseconds kPollInterval(200);

}  // namespace

struct WorkQueue::State {
  using Lock = std::unique_lock<std::mutex>;

  void Serve() {
    Lock lock(mutex);
    Clock::time_point last_change = Clock::now();
    while (true) {
      changed.wait(lock, [&] { return HasWork() ? !busy : closed; });
      if (!HasWork()) return;
      if (!works.empty() && in_flight_count < kMostInFlight) {
        std::shared_ptr<Work> work = std::move(works.front());
        works.pop_front();
        Run(std::move(work), lock);
      } else {
        const size_t before = in_flight_count;
        Occupy(lock, [&] { Poll(); });
        if (in_flight_count == before) {
          Rest(lock, last_change);
          continue;
        }
      }
      last_change = Clock::now();
    }
  }

  bool HasWork() const { return !works.empty() || in_flight_count > 0; }

  void Rest(Lock& lock, Clock::time_point since) {
    if (!works.empty() && in_flight_count < kMostInFlight) return;
    if (const Clock::duration pause = PauseSince(since); pause.count() > 0) {
      changed.wait_for(lock, pause);
      return;
    }
    lock.unlock();
    std::this_thread::yield();
    lock.lock();
  }

  void Occupy(Lock& lock, absl::FunctionRef<void()> steps) {
    busy = true;
    lock.unlock();
    steps();
    lock.lock();
    in_flight_count = in_flight.size();
    busy = false;
  }

  void Run(std::shared_ptr<Work> work, Lock& lock) {
    Occupy(lock, [&] {
      const bool goes_on = work->Run([this] { return Poll(); });
      // A work that left nothing on the GPU has no event for a stream to wait
      // on. It counts as placed only once the works before it have ended.
      if (goes_on || in_flight.empty()) work->MarkPlaced();
      if (goes_on || !in_flight.empty()) in_flight.push_back(std::move(work));
      work.reset();
      if (!in_flight.empty() && Clock::now() >= next_poll) Poll();
    });
  }

  bool Poll() {
    for (auto work = in_flight.begin(); work != in_flight.end();) {
      if (work == in_flight.begin()) (*work)->MarkPlaced();
      const bool is_over = (*work)->placed() && (*work)->Poll();
      work = is_over ? in_flight.erase(work) : std::next(work);
    }
    next_poll = Clock::now() + kPollInterval;
    return !in_flight.empty();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::shared_ptr<Work>> works;
  // The size of `in_flight` when the queue last became idle.
  size_t in_flight_count = 0;
  bool busy = false;
  bool has_thread = false;
  bool closed = false;

  // These belong to the thread that has made the queue busy.
  std::list<std::shared_ptr<Work>> in_flight;
  Clock::time_point next_poll;
};

WorkQueue::WorkQueue() : state_(std::make_shared<State>()) {}

WorkQueue::~WorkQueue() {
  const std::lock_guard lock(state_->mutex);
  state_->closed = true;
  state_->changed.notify_one();
}

void WorkQueue::Enqueue(std::shared_ptr<Work> work) {
  // Once it is queued, the work may run and release what owns this queue.
  const std::shared_ptr<State> state = state_;
  {
    const std::lock_guard lock(state->mutex);
    if (!state->has_thread) {
      const AllSignalsBlocked blocked;
      std::thread([state] { state->Serve(); }).detach();
      state->has_thread = true;
    }
    state->works.push_back(std::move(work));
  }
  state->changed.notify_one();
}

void WorkQueue::RunOrEnqueue(std::shared_ptr<Work> work,
                             std::unique_lock<std::mutex> held) {
  const std::shared_ptr<State> state = state_;
  std::unique_lock lock(state->mutex);
  if (state->busy || !state->works.empty()) {
    lock.unlock();
    return Enqueue(std::move(work));
  }
  held = {};
  state->Run(std::move(work), lock);
  if (state->HasWork() || state->closed) state->changed.notify_one();
}

}  // namespace muster::worker
