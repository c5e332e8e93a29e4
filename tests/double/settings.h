#ifndef TESTS_DOUBLE_SETTINGS_H_
#define TESTS_DOUBLE_SETTINGS_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>

namespace muster::doubles {

inline constexpr int kMaxGpus = 240;  // Where the PCI bus numbers run out.

// The DOUBLE_* variables, which README.md describes.
struct Settings {
  int gpus = 8;
  std::set<int> withheld_gpus;
  int fast_gpu = -1;
  int slow_gpu = -1;
  int wrong_gpu = -1;
  int jit_error = 0;
  int nvlink_clique = -1;
  int cuda_error = 0;
  int driver_version = 13000;
  int nccl_version = 22809;
  size_t send_buffer = 4096;
  bool connects_lazily = false;
  uint64_t seed = 1;
  bool hang_on_peer_death = false;
  bool hang_in_abort = false;
  std::string failing_function;
  int failing_call = 0;
  std::string missing_symbol;
  std::string report_dir;
};

// Read at the first call. A malformed value ends the process, since a typo
// must not turn a test of a failure into a test of nothing.
const Settings& GetSettings();

// Counts a call of `function`, and says whether DOUBLE_FAIL names this one.
bool ShouldFail(const std::string& function);

std::optional<std::string> Variable(const char* name);

// The names of a machine's GPU, by its index before CUDA_VISIBLE_DEVICES.
std::string GpuUuid(int gpu);
inline int GpuPciBus(int gpu) { return 0x10 + gpu; }

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_SETTINGS_H_
