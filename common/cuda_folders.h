#ifndef COMMON_CUDA_FOLDERS_H_
#define COMMON_CUDA_FOLDERS_H_

#include <string>
#include <vector>

#include "common/environment.h"

namespace muster {

// Where the CUDA runtime and NCCL may be, the user's choices first. Each ends
// with a slash, but for an empty one, which stands for the linker's own search.
std::vector<std::string> CudaFolders(const Environment& environment);

}  // namespace muster

#endif  // COMMON_CUDA_FOLDERS_H_
