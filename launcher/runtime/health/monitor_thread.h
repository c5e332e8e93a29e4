#ifndef LAUNCHER_RUNTIME_HEALTH_MONITOR_THREAD_H_
#define LAUNCHER_RUNTIME_HEALTH_MONITOR_THREAD_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "launcher/runtime/health/hardware_fault.h"
#include "launcher/runtime/health/monitor.h"

namespace muster {

// Runs a monitor on a thread of its own, and keeps the faults that it finds.
// No method waits for the monitor, and neither does the destructor.
class MonitorThread {
 public:
  // `driver` names what the monitor asks: "the NVIDIA driver". One that has not
  // answered for `hung_after` is unusable. `on_inspected` runs on the thread,
  // but never once the destructor has returned.
  MonitorThread(std::unique_ptr<Monitor> monitor, std::string driver,
                absl::Duration hung_after, std::function<void()> on_inspected);
  MonitorThread(const MonitorThread&) = delete;
  MonitorThread& operator=(const MonitorThread&) = delete;
  ~MonitorThread();

  // Forgets all faults, and has the monitor begin anew.
  void Begin();

  // Asks for an inspection. Requests are numbered upwards from 1.
  void Inspect(uint64_t request);
  bool HasAnswered(uint64_t request) const;

  // The faults so far. If `request` has no answer yet, that is one of them.
  std::vector<HardwareFault> Faults(uint64_t request) const;

 private:
  struct State;
  const std::shared_ptr<State> state_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_HEALTH_MONITOR_THREAD_H_
