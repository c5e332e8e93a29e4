#include "launcher/runtime/devices/amd_gpus.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "launcher/base/files.h"

namespace muster {
namespace {

// A topology node of the driver is a CPU or a GPU, and its properties are lines
// of a name and a number. The driver refuses to show those of a GPU that a
// cgroup withholds.
std::map<std::string, uint64_t> PropertiesOf(const std::string& node) {
  std::istringstream lines(ReadFile(node + "/properties").value_or(""));
  std::map<std::string, uint64_t> properties;
  std::string name;
  for (uint64_t value = 0; lines >> name >> value;) properties[name] = value;
  return properties;
}

bool MayUse(const std::string& device) {
  return access(device.c_str(), R_OK | W_OK) == 0;
}

std::vector<Gpu> UsableGpus() {
  std::vector<Gpu> gpus;
  if (!MayUse("/dev/kfd")) return gpus;
  for (int number = 0;; ++number) {
    const std::string node =
        absl::StrCat("/sys/class/kfd/kfd/topology/nodes/", number);
    if (access(node.c_str(), F_OK) != 0) return gpus;
    auto properties = PropertiesOf(node);
    // A container sees all topology nodes, but has only its own GPUs' devices.
    if (properties["simd_count"] == 0 ||
        !MayUse(
            absl::StrCat("/dev/dri/renderD", properties["drm_render_minor"]))) {
      continue;
    }
    const uint64_t location = properties["location_id"];
    gpus.push_back(
        {.uuid = absl::StrFormat("GPU-%016x", properties["unique_id"]),
         .pci_bus_id = absl::StrFormat("%08X:%02X:%02X.%X",
                                       properties["domain"], location >> 8,
                                       location >> 3 & 0x1f, location & 7)});
  }
}

// An entry that names no GPU, or one for the second time, ends the list.
std::vector<Gpu> Narrow(const std::vector<Gpu>& gpus,
                        const Environment& environment,
                        const std::string& variable) {
  std::vector<Gpu> chosen;
  std::vector<bool> taken(gpus.size());
  for (const std::string& name :
       VisibleNames(environment, variable, gpus.size())) {
    size_t index = 0;
    if (!absl::SimpleAtoi(name, &index)) {
      const auto is_named = [&](const Gpu& gpu) {
        return name.starts_with("GPU-") &&
               absl::StartsWithIgnoreCase(gpu.uuid, name);
      };
      index = std::ranges::find_if(gpus, is_named) - gpus.begin();
    }
    if (index >= gpus.size() || taken[index]) break;
    taken[index] = true;
    chosen.emplace_back(gpus[index]).visible_name = name;
  }
  return chosen;
}

}  // namespace

std::vector<Gpu> VisibleAmdGpus(const Environment& environment) {
  return Narrow(Narrow(UsableGpus(), environment, "ROCR_VISIBLE_DEVICES"),
                environment, HipVariable(environment));
}

std::string HipVariable(const Environment& environment) {
  return environment.contains("HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES"
                                                     : "CUDA_VISIBLE_DEVICES";
}

}  // namespace muster
