// The arithmetic by which `muster check` tests a device. Each lane repeats
// x = x * x - 1.9 in float32, as a fused multiply-add. IEEE 754 fixes every bit
// of that, so all devices must agree, and the map is chaotic, so an error grows
// until it shows.
#ifndef WORKER_CHECK_WORKLOAD_H_
#define WORKER_CHECK_WORKLOAD_H_

#include <array>
#include <cstdint>
#include <span>

namespace muster::check {

inline constexpr uint32_t kLanes = 256;
inline constexpr uint32_t kValuesPerLane = 4;
inline constexpr uint32_t kSteps = 8192;
inline constexpr double kOperationsPerBlock =
    2.0 * kLanes * kValuesPerLane * kSteps;

// For each lane, the exclusive or of its final values.
using Block = std::array<uint32_t, kLanes>;

// On this CPU.
Block ComputeBlock();

// The same for a GPU, in which each block of kLanes threads writes a Block:
// iterate(Block* out, uint32_t steps).
extern const char kKernelPtx[];
inline constexpr char kKernelName[] = "iterate";

// Compares with a known digest, and so does not trust this CPU's floats.
bool IsRight(std::span<const uint32_t, kLanes> block);

}  // namespace muster::check

#endif  // WORKER_CHECK_WORKLOAD_H_
