#ifndef LAUNCHER_RUNTIME_DAEMON_DAEMON_TELEMETRY_H_
#define LAUNCHER_RUNTIME_DAEMON_DAEMON_TELEMETRY_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "launcher/base/event/loop.h"
#include "launcher/runtime/telemetry/event_log.h"
#include "launcher/runtime/telemetry/job_telemetry.h"
#include "launcher/runtime/telemetry/metrics_server.h"

namespace muster {

// A standing master's --events and --metrics-addr. Must live for as long as the
// loop runs.
class DaemonTelemetry {
 public:
  DaemonTelemetry(Loop& loop, const TelemetryOptions& options,
                  const std::string& host, Outputs& outputs);

  // The job has metrics until it ends, or its observer is dropped. Null if
  // neither flag was given.
  std::shared_ptr<JobObserver> Observe(const proto::JobRules& rules);

 private:
  void AddMetrics(MetricsPage& page) const;

  const bool wanted_;
  EventLog events_;
  std::optional<MetricsServer> metrics_;
  std::vector<std::weak_ptr<JobTelemetry>> jobs_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_DAEMON_DAEMON_TELEMETRY_H_
