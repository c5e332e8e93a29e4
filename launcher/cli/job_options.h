// From flags to the job's shape: who meets where, and by which rules.
#ifndef LAUNCHER_CLI_JOB_OPTIONS_H_
#define LAUNCHER_CLI_JOB_OPTIONS_H_

#include "absl/status/status.h"
#include "launcher/cli/settings.h"
#include "launcher/node/options.h"

namespace muster {

// Fills in `hosting`, `store_limits` and all of `agent`, except the number of
// workers. `options.environment` must be set.
absl::Status ReadJobOptions(const Settings& flags, NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_CLI_JOB_OPTIONS_H_
