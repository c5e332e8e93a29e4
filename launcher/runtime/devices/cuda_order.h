#ifndef LAUNCHER_RUNTIME_DEVICES_CUDA_ORDER_H_
#define LAUNCHER_RUNTIME_DEVICES_CUDA_ORDER_H_

#include <string>
#include <vector>

namespace muster {

// The UUIDs of all GPUs that this process may use, in the order in which CUDA
// numbers them. Empty if CUDA does not work. A child process asks CUDA, so that
// this one holds no GPU.
const std::vector<std::string>& CudaOrder();

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_DEVICES_CUDA_ORDER_H_
