#include "tests/double/devices.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tests/double/settings.h"

namespace muster::doubles {
namespace {

// Returns -1 unless `entry` names exactly one GPU.
int GpuNamed(const std::string& entry) {
  const int count = GetSettings().gpus;
  int found = -1;
  if (absl::SimpleAtoi(entry, &found)) return found < count ? found : -1;
  if (!entry.starts_with("GPU-")) return -1;
  found = -1;
  for (int gpu = 0; gpu < count; ++gpu) {
    if (!GpuUuid(gpu).starts_with(entry)) continue;
    if (found >= 0) return -1;
    found = gpu;
  }
  return found;
}

std::vector<int> ReadVisibleGpus() {
  std::vector<int> gpus;
  const auto list = Variable("CUDA_VISIBLE_DEVICES");
  if (!list) {
    gpus.resize(GetSettings().gpus);
    std::iota(gpus.begin(), gpus.end(), 0);
    return gpus;
  }
  for (const auto entry : absl::StrSplit(*list, ',')) {
    const int gpu = GpuNamed(std::string(entry));
    if (gpu < 0) break;
    if (std::ranges::count(gpus, gpu) > 0) return {};
    gpus.push_back(gpu);
  }
  return gpus;
}

}  // namespace

const std::vector<int>& VisibleGpus() {
  static const auto* const gpus = new std::vector<int>(ReadVisibleGpus());
  return *gpus;
}

int& CurrentDevice() {
  thread_local int device = 0;
  return device;
}

}  // namespace muster::doubles
