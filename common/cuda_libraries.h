// Finds NVIDIA's libraries, in the order that docs/reference/library.md gives.
// None is ever unloaded, since they leave threads behind.
#ifndef COMMON_CUDA_LIBRARIES_H_
#define COMMON_CUDA_LIBRARIES_H_

#include <string>

#include "absl/status/statusor.h"

namespace muster {

// Each returns a handle for dlsym, or Unavailable.
absl::StatusOr<void*> OpenCudaDriver();
absl::StatusOr<void*> OpenNvml();
// Passes over a runtime that is newer than the driver.
absl::StatusOr<void*> OpenCudaRuntime();
absl::StatusOr<void*> OpenNccl();

// "12.4" for 12040, as from cuDriverGetVersion.
std::string CudaVersionText(int code);
// "2.18.3" for 21803, as from ncclGetVersion.
std::string NcclVersionText(int code);

}  // namespace muster

#endif  // COMMON_CUDA_LIBRARIES_H_
