#ifndef LAUNCHER_RUNTIME_HEALTH_MONITOR_H_
#define LAUNCHER_RUNTIME_HEALTH_MONITOR_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "launcher/runtime/health/hardware_fault.h"

namespace muster {

// Reads the state of one kind of hardware. Any call may block for ever in a
// driver, so a MonitorThread makes them all.
class Monitor {
 public:
  // Takes each fault as soon as it is found, since the next query may hang. A
  // fault replaces an earlier one with the same key.
  using Report =
      absl::FunctionRef<void(const std::string& key, HardwareFault fault)>;

  virtual ~Monitor() = default;

  // Notes the present state, with which later calls compare.
  virtual void Begin() = 0;
  // Looks for what leaves no trace. Called every few seconds, so it is cheap.
  virtual void Sample(Report report) = 0;
  // Reads the counters and lasting states. Called right after a Sample.
  virtual void Inspect(Report report) = 0;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_HEALTH_MONITOR_H_
