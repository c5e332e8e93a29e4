#ifndef LAUNCHER_COMMANDS_RUN_DEVICE_OPTIONS_H_
#define LAUNCHER_COMMANDS_RUN_DEVICE_OPTIONS_H_

#include "absl/status/status.h"
#include "launcher/config/command_line.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// The number of workers, and their GPUs and CPUs. May load NVML, which starts
// threads, so call it after the keeper has been forked.
absl::Status ReadDevices(Subcommand subcommand, const Settings& flags,
                         NodeOptions& options);

// Puts this node's GPUs in its hello, so that the master can give different
// ones to nodes that share a machine. ReadDevices does it too.
void IdentifyGpus(NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_RUN_DEVICE_OPTIONS_H_
