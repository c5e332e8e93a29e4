// torchrun's --numa-binding: each worker runs on CPUs near the GPU whose index
// is its local rank.
#ifndef LAUNCHER_RUNTIME_DEVICES_NUMA_BINDING_H_
#define LAUNCHER_RUNTIME_DEVICES_NUMA_BINDING_H_

#include <vector>

#include "absl/status/statusor.h"
#include "launcher/runtime/devices/cpus.h"
#include "launcher/runtime/devices/gpus.h"

namespace muster {

enum class NumaBinding {
  // The GPU's NUMA node.
  kNode,
  // The socket of that node.
  kSocket,
  // An even share of the node's cores among its visible GPUs, used or not.
  kExclusive,
  // The node's cores under one last-level cache: a different cache for each
  // GPU, as far as they go.
  kCoreComplex,
};

// For each local rank, a rising and non-empty part of `usable_cpus`, which must
// be in rising order. Fails, with the remedy, if there are fewer GPUs than
// workers, if hwloc is missing, or if a worker would be left without a CPU.
absl::StatusOr<std::vector<std::vector<int>>> CpusForWorkers(
    NumaBinding binding, const std::vector<Gpu>& gpus, int workers,
    const std::vector<int>& usable_cpus = UsableCpus());

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_DEVICES_NUMA_BINDING_H_
