#ifndef LAUNCHER_RUNTIME_DEVICES_AMD_GPUS_H_
#define LAUNCHER_RUNTIME_DEVICES_AMD_GPUS_H_

#include <string>
#include <vector>

#include "common/environment.h"
#include "launcher/runtime/devices/gpus.h"

namespace muster {

// The GPUs that ROCm shows to a process with this environment, in its order,
// from what their driver says in /sys.
std::vector<Gpu> VisibleAmdGpus(const Environment& environment);

// The variable by which HIP chooses among those that ROCR_VISIBLE_DEVICES left.
std::string HipVariable(const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_DEVICES_AMD_GPUS_H_
