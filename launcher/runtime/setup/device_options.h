#ifndef LAUNCHER_RUNTIME_SETUP_DEVICE_OPTIONS_H_
#define LAUNCHER_RUNTIME_SETUP_DEVICE_OPTIONS_H_

#include "absl/status/status.h"
#include "launcher/config/launch_plan.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Sets the number of workers, and their GPUs and CPUs. May load NVML, which
// starts threads, so call it after the keeper has been forked.
absl::Status SetDevices(const LaunchPlan& plan, NodeOptions& options);

// Puts this node's GPUs in its hello, so that the master can give different
// ones to nodes that share a machine. SetDevices does it too.
void IdentifyGpus(NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SETUP_DEVICE_OPTIONS_H_
