// Finds NVIDIA's libraries: among those that are loaded, then as the dynamic
// loader would, then under $CUDA_HOME. None is ever unloaded, since they leave
// threads behind.
#ifndef COMMON_CUDA_LIBRARIES_H_
#define COMMON_CUDA_LIBRARIES_H_

#include <string>

#include "absl/status/statusor.h"

namespace muster {

// Each returns a handle for dlsym, or Unavailable.
absl::StatusOr<void*> OpenCudaRuntime();
absl::StatusOr<void*> OpenCudaDriver();
absl::StatusOr<void*> OpenNccl();

// "2.18.3" for 21803, as from ncclGetVersion.
std::string NcclVersionText(int code);

}  // namespace muster

#endif  // COMMON_CUDA_LIBRARIES_H_
