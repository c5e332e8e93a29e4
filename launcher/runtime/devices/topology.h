// Where a machine's CPUs and GPUs sit, as hwloc sees it.
#ifndef LAUNCHER_RUNTIME_DEVICES_TOPOLOGY_H_
#define LAUNCHER_RUNTIME_DEVICES_TOPOLOGY_H_

#include <map>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/runtime/devices/gpus.h"

namespace muster {

struct Topology {
  // Each group that a CPU belongs to, named by its lowest CPU.
  struct Cpu {
    int core = 0;
    int last_level_cache = 0;
    int socket = 0;
  };

  // By the kernel's number. Includes those that this process may not use.
  std::map<int, Cpu> cpus;
  // For each GPU, the CPUs of its NUMA node: all, if the machine does not say.
  std::vector<std::set<int>> near_gpu;
};

// Loads libhwloc.so.15, which honours HWLOC_XMLFILE. Returns FailedPrecondition
// if it is missing or fails, and NotFound for a GPU that it does not list.
absl::StatusOr<Topology> ReadTopology(const std::vector<Gpu>& gpus);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_DEVICES_TOPOLOGY_H_
