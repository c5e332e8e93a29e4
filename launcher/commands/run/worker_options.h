#ifndef LAUNCHER_COMMANDS_RUN_WORKER_OPTIONS_H_
#define LAUNCHER_COMMANDS_RUN_WORKER_OPTIONS_H_

#include "absl/status/status.h"
#include "launcher/config/settings.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Output, input, signals, the preflight and the report.
absl::Status ReadWorkerOptions(const Settings& flags, NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_RUN_WORKER_OPTIONS_H_
