#ifndef LAUNCHER_RUNTIME_NODE_NODE_TELEMETRY_H_
#define LAUNCHER_RUNTIME_NODE_NODE_TELEMETRY_H_

#include <cstdint>
#include <optional>
#include <string>

#include "launcher/base/event/loop.h"
#include "launcher/core/agent/actions.h"
#include "launcher/runtime/node/options.h"
#include "launcher/runtime/steering/watched_workers.h"
#include "launcher/runtime/telemetry/event_log.h"
#include "launcher/runtime/telemetry/job_telemetry.h"
#include "launcher/runtime/telemetry/metrics_server.h"

namespace muster {

// A node's --events and --metrics-addr: the job as this node learns of it, and
// its own workers. Must live for as long as the loop runs.
class NodeTelemetry {
 public:
  NodeTelemetry(Loop& loop, const NodeOptions& options, Outputs& outputs,
                const WatchedWorkers& workers);

  JobObserver& job() { return job_; }

  void OnMessage(const proto::MasterMessage& message);
  void OnWorkerExit(const WorkerExit& exit);
  void OnSaid(const std::string& line);
  void OnExit(int status);
  void CheckEvents() { events_.Check(); }

 private:
  void OnStart(const proto::Start& start);
  void AddMetrics(MetricsPage& page) const;

  const NodeOptions& options_;
  const WatchedWorkers& workers_;
  EventLog events_;
  JobTelemetry job_;
  std::optional<MetricsServer> metrics_;

  uint64_t master_id_ = 0;
  uint64_t round_ = 0;
  absl::Time last_heard_ = MonotonicNow();
  int failures_ = 0;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_NODE_TELEMETRY_H_
