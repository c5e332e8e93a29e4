#ifndef LAUNCHER_RUNTIME_SETUP_JOB_OPTIONS_H_
#define LAUNCHER_RUNTIME_SETUP_JOB_OPTIONS_H_

#include "absl/status/status.h"
#include "launcher/config/launch_plan.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Sets the job's rules and this node's part in it: `hosting`, `store_limits`,
// the secret, and all of `agent` except the number of workers. It also takes
// over the plan's remarks. `options.environment` must be set.
absl::Status SetJobOptions(const LaunchPlan& plan, NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SETUP_JOB_OPTIONS_H_
