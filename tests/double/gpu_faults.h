// The faults that a test has raised through DOUBLE_GPU_FAULTS; see README.md.
#ifndef TESTS_DOUBLE_GPU_FAULTS_H_
#define TESTS_DOUBLE_GPU_FAULTS_H_

#include <cstdint>
#include <vector>

namespace muster::doubles {

struct GpuFaults {
  std::vector<uint64_t> xids;
  uint64_t ecc_errors = 0;
  uint64_t clock_reasons = 0;
  uint64_t recovery_action = 0;
  bool lost = false;
};

// Never returns for a GPU that hangs. A malformed line ends the process.
GpuFaults ReadGpuFaults(int gpu);

// Tells the test that faults of this GPU will be noticed from now on.
void MarkGpuWatched(int gpu);

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_GPU_FAULTS_H_
