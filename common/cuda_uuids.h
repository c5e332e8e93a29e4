#ifndef COMMON_CUDA_UUIDS_H_
#define COMMON_CUDA_UUIDS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace muster {

// The UUID of each GPU that CUDA shows to this process, by its index, written
// as NVML does. It starts CUDA, which a forked child can then no longer use.
absl::StatusOr<std::vector<std::string>> CudaUuids();

}  // namespace muster

#endif  // COMMON_CUDA_UUIDS_H_
