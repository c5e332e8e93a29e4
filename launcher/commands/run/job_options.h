// From flags to the job's shape: who meets where, and by which rules.
#ifndef LAUNCHER_COMMANDS_RUN_JOB_OPTIONS_H_
#define LAUNCHER_COMMANDS_RUN_JOB_OPTIONS_H_

#include "absl/status/status.h"
#include "launcher/config/settings.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Fills in `hosting`, `store_limits` and all of `agent`, except the number of
// workers. `options.environment` must be set.
absl::Status ReadJobOptions(const Settings& flags, NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_RUN_JOB_OPTIONS_H_
