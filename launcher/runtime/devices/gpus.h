// Which GPUs a worker will see, found without loading CUDA in this process.
#ifndef LAUNCHER_RUNTIME_DEVICES_GPUS_H_
#define LAUNCHER_RUNTIME_DEVICES_GPUS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/environment.h"

namespace muster {

struct NvmlApi;

struct Gpu {
  // Its entry in the variable that lists the visible ones, else its index.
  std::string visible_name;
  std::string uuid;
  // Such as "00000000:1B:00.0". A MIG instance has that of its GPU.
  std::string pci_bus_id;
  // CLUSTER.CLIQUE, where NVLink joins several machines. Otherwise empty.
  std::string nvlink_domain;
};

// The GPUs that CUDA shows to a process with this environment, in its order.
// The list is empty where there is no NVIDIA library or driver. Returns
// Unavailable if the driver, or a GPU of the list, is broken.
absl::StatusOr<std::vector<Gpu>> VisibleGpus(const Environment& environment);

// The same, through a library that is already loaded.
absl::StatusOr<std::vector<Gpu>> VisibleGpus(const Environment& environment,
                                             const NvmlApi& nvml);

// The trimmed entries of a variable such as CUDA_VISIBLE_DEVICES, or else the
// numbers below `count`.
std::vector<std::string> VisibleNames(const Environment& environment,
                                      const std::string& variable,
                                      size_t count);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_DEVICES_GPUS_H_
