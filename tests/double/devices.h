#ifndef TESTS_DOUBLE_DEVICES_H_
#define TESTS_DOUBLE_DEVICES_H_

#include <vector>

namespace muster::doubles {

// The machine's GPUs that CUDA_VISIBLE_DEVICES shows, indexed by CUDA's device
// number. Fixed at the first call.
const std::vector<int>& VisibleGpus();

// The calling thread's device.
int& CurrentDevice();

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_DEVICES_H_
