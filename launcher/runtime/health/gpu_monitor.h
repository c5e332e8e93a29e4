// Watches NVIDIA's GPUs through NVML, which is started at the first Begin and
// stays open until the process ends. GPUs are numbered as by nvidia-smi. A MIG
// instance stands for its whole GPU.
#ifndef LAUNCHER_RUNTIME_HEALTH_GPU_MONITOR_H_
#define LAUNCHER_RUNTIME_HEALTH_GPU_MONITOR_H_

#include <memory>
#include <string>
#include <vector>

#include "common/environment.h"
#include "launcher/runtime/health/monitor.h"

namespace muster {

// Null if none of `uuids` is one of NVIDIA's.
std::unique_ptr<Monitor> MonitorGpus(std::vector<std::string> uuids);

// For the GPUs that CUDA shows with this environment. Null without NVML.
std::unique_ptr<Monitor> MonitorVisibleGpus(const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_HEALTH_GPU_MONITOR_H_
