#ifndef LAUNCHER_RUNTIME_SETUP_WORKER_OPTIONS_H_
#define LAUNCHER_RUNTIME_SETUP_WORKER_OPTIONS_H_

#include "absl/status/status.h"
#include "launcher/config/launch_plan.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Sets output, input, signals, the preflight and the report.
absl::Status SetWorkerOptions(const LaunchPlan& plan, NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SETUP_WORKER_OPTIONS_H_
