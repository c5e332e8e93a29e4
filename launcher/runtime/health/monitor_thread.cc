#include "launcher/runtime/health/monitor_thread.h"

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/base/event/loop.h"

namespace muster {
namespace {

constexpr std::chrono::seconds kSampleInterval(2);

}  // namespace

struct MonitorThread::State {
  void Serve(Monitor& monitor) {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait_for(lock, kSampleInterval, [&] {
        return stopped || begun != generation || answered != requested;
      });
      if (stopped) return;
      if (generation > 0 || answered != requested) Turn(monitor, lock);
    }
  }

  void Turn(Monitor& monitor, std::unique_lock<std::mutex>& lock) {
    const uint64_t current = generation;
    const uint64_t request = requested;
    const bool begins = begun != current;
    const bool inspects = answered != request;
    const auto report = [&](const std::string& key, HardwareFault fault) {
      const std::lock_guard guard(mutex);
      if (generation == current) faults[key] = std::move(fault);
    };
    busy_since = MonotonicNow();
    lock.unlock();
    if (begins) monitor.Begin();
    if (current > 0) monitor.Sample(report);
    if (current > 0 && inspects) monitor.Inspect(report);
    lock.lock();
    busy_since = absl::InfiniteFuture();
    begun = current;
    answered = request;
    if (inspects && !stopped) on_inspected();
  }

  const std::string driver;
  const absl::Duration hung_after;
  const std::function<void()> on_inspected;

  std::mutex mutex;
  std::condition_variable changed;
  uint64_t generation = 0;
  uint64_t begun = 0;  // the generation that the monitor knows of
  uint64_t requested = 0;
  uint64_t answered = 0;
  absl::Time busy_since = absl::InfiniteFuture();
  bool stopped = false;
  std::map<std::string, HardwareFault> faults;
};

MonitorThread::MonitorThread(std::unique_ptr<Monitor> monitor,
                             std::string driver, absl::Duration hung_after,
                             std::function<void()> on_inspected)
    : state_(
          new State{std::move(driver), hung_after, std::move(on_inspected)}) {
  std::thread([state = state_, monitor = std::move(monitor)] {
    state->Serve(*monitor);
  }).detach();
}

MonitorThread::~MonitorThread() {
  const std::lock_guard lock(state_->mutex);
  state_->stopped = true;
  state_->changed.notify_one();
}

void MonitorThread::Begin() {
  const std::lock_guard lock(state_->mutex);
  ++state_->generation;
  state_->faults.clear();
  state_->changed.notify_one();
}

void MonitorThread::Inspect(uint64_t request) {
  const std::lock_guard lock(state_->mutex);
  state_->requested = request;
  state_->changed.notify_one();
}

bool MonitorThread::HasAnswered(uint64_t request) const {
  const std::lock_guard lock(state_->mutex);
  return state_->answered >= request;
}

std::vector<HardwareFault> MonitorThread::Faults(uint64_t request) const {
  const std::lock_guard lock(state_->mutex);
  std::vector<HardwareFault> faults;
  for (const auto& [key, fault] : state_->faults) faults.push_back(fault);
  if (state_->answered >= request) return faults;
  // A healthy driver too can take seconds, to start or to free the memory of
  // workers that have just ended.
  const absl::Duration silence = MonotonicNow() - state_->busy_since;
  if (silence >= state_->hung_after) {
    faults.push_back({absl::StrCat(state_->driver, " has not answered for ",
                                   absl::ToInt64Seconds(silence), " s"),
                      HardwareFault::kUnusable});
  } else {
    faults.push_back({absl::StrCat(state_->driver, " did not answer in time"),
                      HardwareFault::kNote});
  }
  return faults;
}

}  // namespace muster
