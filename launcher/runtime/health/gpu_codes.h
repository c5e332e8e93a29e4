// What the NVIDIA driver's codes say about a GPU. Each text goes on from the
// GPU's name: "reported Xid 79 (it has fallen off the bus)".
#ifndef LAUNCHER_RUNTIME_HEALTH_GPU_CODES_H_
#define LAUNCHER_RUNTIME_HEALTH_GPU_CODES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "launcher/runtime/health/hardware_fault.h"

namespace muster {

inline constexpr uint64_t kContainedErrorXid = 94;

// Nullopt for an error of the program's own.
std::optional<HardwareFault> FaultOfXid(uint64_t xid);

// Nullopt if the driver advises nothing.
std::optional<HardwareFault> FaultOfRecoveryAction(unsigned action);

// Leaves out the ordinary reasons, such as the power cap.
std::vector<HardwareFault> FaultsOfClockReasons(uint64_t reasons);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_HEALTH_GPU_CODES_H_
