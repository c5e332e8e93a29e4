#ifndef LAUNCHER_RUNTIME_HEALTH_HARDWARE_WATCH_H_
#define LAUNCHER_RUNTIME_HEALTH_HARDWARE_WATCH_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/environment.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/health/hardware_fault.h"
#include "launcher/runtime/health/monitor_thread.h"

namespace muster {

// For tests.
struct HardwareWatchOptions {
  std::string infiniband_folder = "/sys/class/infiniband";
  absl::Duration hung_after = absl::Seconds(30);
};

// Notices the faults of this node's NVIDIA GPUs and InfiniBand ports. Each of
// the two gets a thread if the machine has it, so create the watch after the
// SignalWatch. Use it only on the loop. No method waits for a driver.
class HardwareWatch {
 public:
  using Done = std::function<void(std::vector<HardwareFault>)>;

  // `gpus` are those that the job may use. Entries other than NVIDIA's UUIDs
  // are ignored.
  HardwareWatch(Loop& loop, std::vector<std::string> gpus,
                const Environment& environment,
                const HardwareWatchOptions& options = {});
  // Finds the GPUs that `environment` shows by itself, in the background.
  HardwareWatch(Loop& loop, const Environment& environment,
                const HardwareWatchOptions& options = {});

  // Faults from before do not count, and there are none before the first call.
  // That goes for a Collect that is still waiting, too.
  void BeginGeneration();

  // Calls back once with this generation's faults, the worst first. That is on
  // the loop, never inside this call, and within a second even if a driver
  // hangs. `done` may destroy the watch. Destroying it cancels the callbacks.
  void Collect(Done done);

 private:
  struct Request {
    uint64_t number;
    absl::Time deadline;
    Done done;
  };

  HardwareWatch(Loop& loop, const Environment& environment,
                const HardwareWatchOptions& options,
                std::unique_ptr<Monitor> gpus);

  // Makes the loop call Answer. The result may be called on any thread.
  std::function<void()> Waker();
  void Answer();

  Loop& loop_;
  Timer timer_;
  std::deque<Request> requests_;
  uint64_t last_request_ = 0;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  std::list<MonitorThread> monitors_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_HEALTH_HARDWARE_WATCH_H_
