#include "launcher/runtime/health/hardware_watch.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "launcher/runtime/health/gpu_monitor.h"
#include "launcher/runtime/health/port_monitor.h"

namespace muster {
namespace {

constexpr absl::Duration kTimeToAnswer = absl::Milliseconds(800);

}  // namespace

HardwareWatch::HardwareWatch(Loop& loop, std::vector<std::string> gpus,
                             const Environment& environment,
                             const HardwareWatchOptions& options)
    : HardwareWatch(loop, environment, options, MonitorGpus(std::move(gpus))) {}

HardwareWatch::HardwareWatch(Loop& loop, const Environment& environment,
                             const HardwareWatchOptions& options)
    : HardwareWatch(loop, environment, options,
                    MonitorVisibleGpus(environment)) {}

HardwareWatch::HardwareWatch(Loop& loop, const Environment& environment,
                             const HardwareWatchOptions& options,
                             std::unique_ptr<Monitor> gpus)
    : loop_(loop), timer_(loop, [this] { Answer(); }) {
  if (gpus != nullptr) {
    monitors_.emplace_back(std::move(gpus), "the NVIDIA driver",
                           options.hung_after, Waker());
  }
  if (auto ports = MonitorPorts(options.infiniband_folder, environment)) {
    monitors_.emplace_back(std::move(ports), "the InfiniBand driver",
                           options.hung_after, Waker());
  }
}

void HardwareWatch::BeginGeneration() {
  for (MonitorThread& monitor : monitors_) monitor.Begin();
}

void HardwareWatch::Collect(Done done) {
  requests_.push_back(
      {++last_request_, MonotonicNow() + kTimeToAnswer, std::move(done)});
  for (MonitorThread& monitor : monitors_) monitor.Inspect(last_request_);
  Waker()();
}

std::function<void()> HardwareWatch::Waker() {
  return [this, &loop = loop_, alive = std::weak_ptr(alive_)] {
    loop.Post([this, alive] {
      if (!alive.expired()) Answer();
    });
  };
}

void HardwareWatch::Answer() {
  if (requests_.empty()) return;
  const uint64_t number = requests_.front().number;
  const absl::Time deadline = requests_.front().deadline;
  const auto has_answered = [number](const MonitorThread& monitor) {
    return monitor.HasAnswered(number);
  };
  if (!std::ranges::all_of(monitors_, has_answered) &&
      MonotonicNow() < deadline) {
    timer_.StartAt(deadline);
    return;
  }
  timer_.Cancel();
  std::vector<HardwareFault> faults;
  for (const MonitorThread& monitor : monitors_) {
    std::ranges::move(monitor.Faults(number), std::back_inserter(faults));
  }
  std::ranges::stable_sort(faults, std::greater(), &HardwareFault::severity);
  const Done done = std::move(requests_.front().done);
  requests_.pop_front();
  if (!requests_.empty()) Waker()();
  done(std::move(faults));
}

}  // namespace muster
