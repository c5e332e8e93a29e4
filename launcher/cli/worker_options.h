// From flags to this node's workers: how many, where, and their streams.
#ifndef LAUNCHER_CLI_WORKER_OPTIONS_H_
#define LAUNCHER_CLI_WORKER_OPTIONS_H_

#include "absl/status/status.h"
#include "launcher/cli/command_line.h"
#include "launcher/node/options.h"

namespace muster {

// Output, input, signals, the preflight and the report.
absl::Status ReadWorkerOptions(const Settings& flags, NodeOptions& options);

// The number of workers, and their GPUs and CPUs. May load NVML, which starts
// threads, so call it after the keeper has been forked.
absl::Status ReadDevices(Subcommand subcommand, const Settings& flags,
                         NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_CLI_WORKER_OPTIONS_H_
