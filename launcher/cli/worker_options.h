#ifndef LAUNCHER_CLI_WORKER_OPTIONS_H_
#define LAUNCHER_CLI_WORKER_OPTIONS_H_

#include "absl/status/status.h"
#include "launcher/cli/settings.h"
#include "launcher/node/options.h"

namespace muster {

// Output, input, signals, the preflight and the report.
absl::Status ReadWorkerOptions(const Settings& flags, NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_CLI_WORKER_OPTIONS_H_
