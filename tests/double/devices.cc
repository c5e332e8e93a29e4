#include "tests/double/devices.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tests/double/settings.h"

namespace muster::doubles {
namespace {

// Those that the process may use, as CUDA numbers them.
std::vector<int> UsableGpus() {
  const Settings& settings = GetSettings();
  std::vector<int> gpus(settings.gpus);
  std::iota(gpus.begin(), gpus.end(), 0);
  std::erase_if(gpus,
                [&](int gpu) { return settings.withheld_gpus.contains(gpu); });
  if (Variable("CUDA_DEVICE_ORDER") != "PCI_BUS_ID") {
    std::ranges::stable_partition(
        gpus, [&](int gpu) { return gpu == settings.fast_gpu; });
  }
  return gpus;
}

// Returns -1 unless `entry` names exactly one GPU.
int GpuNamed(const std::string& entry) {
  const std::vector<int> usable = UsableGpus();
  if (size_t index = 0; absl::SimpleAtoi(entry, &index)) {
    return index < usable.size() ? usable[index] : -1;
  }
  if (!entry.starts_with("GPU-")) return -1;
  int found = -1;
  for (const int gpu : usable) {
    if (!GpuUuid(gpu).starts_with(entry)) continue;
    if (found >= 0) return -1;
    found = gpu;
  }
  return found;
}

std::vector<int> ReadVisibleGpus() {
  const auto list = Variable("CUDA_VISIBLE_DEVICES");
  if (!list) return UsableGpus();
  std::vector<int> gpus;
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
