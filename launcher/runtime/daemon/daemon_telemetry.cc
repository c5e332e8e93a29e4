#include "launcher/runtime/daemon/daemon_telemetry.h"

#include <utility>

namespace muster {
namespace {

constexpr Metric kJobs = {"muster_jobs", "Jobs that have not ended."};

}  // namespace

DaemonTelemetry::DaemonTelemetry(Loop& loop, const TelemetryOptions& options,
                                 const std::string& host, Outputs& outputs)
    : wanted_(options.events_file || options.metrics_listener),
      events_(options, host, outputs) {
  if (const auto& listener = options.metrics_listener) {
    metrics_.emplace(loop, std::move(*listener),
                     [this](MetricsPage& page) { AddMetrics(page); });
  }
}

std::shared_ptr<JobObserver> DaemonTelemetry::Observe(
    const proto::JobRules& rules) {
  if (!wanted_) return nullptr;
  std::erase_if(jobs_, [](const auto& job) { return job.expired(); });
  auto job = std::make_shared<JobTelemetry>(events_, rules);
  jobs_.push_back(job);
  return job;
}

void DaemonTelemetry::AddMetrics(MetricsPage& page) const {
  int open = 0;
  for (const auto& entry : jobs_) {
    const auto job = entry.lock();
    if (!job || job->ended()) continue;
    job->AddMetrics(page);
    ++open;
  }
  page.Add(kJobs, {}, open);
}

}  // namespace muster
