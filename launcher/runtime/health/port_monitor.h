#ifndef LAUNCHER_RUNTIME_HEALTH_PORT_MONITOR_H_
#define LAUNCHER_RUNTIME_HEALTH_PORT_MONITOR_H_

#include <memory>
#include <string>

#include "common/environment.h"
#include "launcher/runtime/health/monitor.h"

namespace muster {

// Watches the links of the devices in `folder`, which is laid out as
// /sys/class/infiniband. Null if it has none. A fault of a port that
// NCCL_IB_HCA or NCCL_IB_DISABLE keeps the job from using is only a note.
std::unique_ptr<Monitor> MonitorPorts(const std::string& folder,
                                      const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_HEALTH_PORT_MONITOR_H_
