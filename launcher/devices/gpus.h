// Which GPUs a worker will see, found without loading CUDA.
#ifndef LAUNCHER_DEVICES_GPUS_H_
#define LAUNCHER_DEVICES_GPUS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/environment.h"

namespace muster {

struct NvmlApi;

struct Gpu {
  // Its entry in CUDA_VISIBLE_DEVICES, else its index.
  std::string visible_name;
  std::string uuid;
  // Such as "00000000:1B:00.0". A MIG instance has that of its GPU.
  std::string pci_bus_id;
};

// The GPUs that CUDA shows to a process with this environment, in its order.
// The list is empty where there is no NVIDIA library or driver. Returns
// Unavailable if the driver, or a GPU of the list, is broken.
//
// Indices are taken in PCI order. That is CUDA's order, unless a machine mixes
// GPU models and CUDA_DEVICE_ORDER is not PCI_BUS_ID; the number of GPUs and
// their visible names are right even then.
absl::StatusOr<std::vector<Gpu>> VisibleGpus(const Environment& environment);

// The same, through a library that is already loaded.
absl::StatusOr<std::vector<Gpu>> VisibleGpus(const Environment& environment,
                                             const NvmlApi& nvml);

}  // namespace muster

#endif  // LAUNCHER_DEVICES_GPUS_H_
