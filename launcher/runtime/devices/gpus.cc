#include "launcher/runtime/devices/gpus.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/cuda_uuids.h"
#include "common/status_macros.h"
#include "launcher/base/child_output.h"
#include "launcher/runtime/devices/nvml_api.h"

namespace muster {
namespace {

constexpr char kVariable[] = "CUDA_VISIBLE_DEVICES";

struct Inventory {
  // A broken GPU keeps its index, and matters only if it is visible.
  std::vector<absl::StatusOr<Gpu>> gpus;
  std::vector<absl::StatusOr<Gpu>> mig_instances;
  std::set<std::string> models;
};

absl::Status Check(const NvmlApi& nvml, NvmlApi::Result result,
                   const std::string& action) {
  if (result == NvmlApi::kSuccess) return absl::OkStatus();
  return absl::UnavailableError(absl::StrFormat(
      "The NVIDIA driver failed to %s: %s (NVML error %d). Check that "
      "nvidia-smi works on this node.",
      action,
      nvml.error_string != nullptr ? nvml.error_string(result) : "no reason",
      static_cast<unsigned>(result)));
}

// A machine whose NVLink reaches no other reports a cluster UUID of zeros.
std::string NvlinkDomain(const NvmlApi& nvml, NvmlApi::Device gpu) {
  NvmlApi::FabricInfo fabric;
  if (nvml.get_fabric_info == nullptr ||
      nvml.get_fabric_info(gpu, &fabric) != NvmlApi::kSuccess ||
      fabric.state != NvmlApi::FabricInfo::kCompleted ||
      fabric.status != NvmlApi::kSuccess) {
    return "";
  }
  const absl::string_view uuid(fabric.cluster_uuid, sizeof fabric.cluster_uuid);
  if (uuid.find_first_not_of('\0') == absl::string_view::npos) return "";
  return absl::StrCat(absl::BytesToHexString(uuid), ".", fabric.clique_id);
}

absl::StatusOr<Gpu> Describe(const NvmlApi& nvml, NvmlApi::Device device,
                             NvmlApi::Device whole_gpu, unsigned index) {
  const std::string action = absl::StrCat("describe GPU ", index);
  char uuid[NvmlApi::kUuidBytes] = {};
  RETURN_IF_ERROR(
      Check(nvml, nvml.get_uuid(device, uuid, sizeof(uuid)), action));
  NvmlApi::PciInfo pci{};
  RETURN_IF_ERROR(Check(nvml, nvml.get_pci_info(whole_gpu, &pci), action));
  return Gpu{.uuid = uuid,
             .pci_bus_id = pci.bus_id,
             .nvlink_domain = NvlinkDomain(nvml, whole_gpu)};
}

void AddMigInstances(const NvmlApi& nvml, NvmlApi::Device gpu, unsigned index,
                     Inventory& inventory) {
  unsigned slots = 0;
  if (nvml.get_mig_slots == nullptr || nvml.get_mig_device == nullptr ||
      nvml.get_mig_slots(gpu, &slots) != NvmlApi::kSuccess) {
    return;
  }
  for (unsigned slot = 0; slot < slots; ++slot) {
    NvmlApi::Device instance = nullptr;
    if (nvml.get_mig_device(gpu, slot, &instance) == NvmlApi::kSuccess) {
      inventory.mig_instances.push_back(Describe(nvml, instance, gpu, index));
    }
  }
}

absl::StatusOr<Inventory> ListDevices(const NvmlApi& nvml) {
  unsigned count = 0;
  RETURN_IF_ERROR(Check(nvml, nvml.get_count(&count), "count its GPUs"));
  Inventory inventory;
  for (unsigned index = 0; index < count; ++index) {
    NvmlApi::Device device = nullptr;
    const NvmlApi::Result result = nvml.get_device(index, &device);
    // CUDA gives no index to a GPU that a cgroup withholds.
    if (result == NvmlApi::kNoPermission) continue;
    if (result != NvmlApi::kSuccess) {
      inventory.gpus.emplace_back(
          Check(nvml, result, absl::StrCat("open GPU ", index)));
      continue;
    }
    inventory.gpus.push_back(Describe(nvml, device, device, index));
    AddMigInstances(nvml, device, index, inventory);
    char model[NvmlApi::kNameBytes] = {};
    if (nvml.get_name != nullptr) nvml.get_name(device, model, sizeof(model));
    inventory.models.insert(model);
  }
  return inventory;
}

absl::StatusOr<Inventory> TakeInventory(const NvmlApi& nvml) {
  const NvmlApi::Result result = nvml.init();
  if (result == NvmlApi::kDriverNotLoaded ||
      result == NvmlApi::kLibraryNotFound) {
    return Inventory{};
  }
  RETURN_IF_ERROR(Check(nvml, result, "start"));
  absl::StatusOr<Inventory> inventory = ListDevices(nvml);
  nvml.shutdown();
  return inventory;
}

std::optional<Gpu> FindByUuid(const std::vector<absl::StatusOr<Gpu>>& devices,
                              const std::string& prefix) {
  std::optional<Gpu> found;
  for (const absl::StatusOr<Gpu>& device : devices) {
    if (!device.ok() || !device->uuid.starts_with(prefix)) continue;
    if (found.has_value()) return std::nullopt;
    found = *device;
  }
  return found;
}

// What an entry of CUDA_VISIBLE_DEVICES names; nullopt for an invalid one.
absl::StatusOr<std::optional<Gpu>> Resolve(const Inventory& inventory,
                                           const std::string& entry) {
  if (entry.starts_with("GPU-")) return FindByUuid(inventory.gpus, entry);
  if (entry.starts_with("MIG-GPU-")) {
    // The older form, MIG-<the GPU's UUID>/<instance>/<compute instance>.
    const size_t start = entry.find("GPU-");
    const size_t slash = entry.find('/');
    if (slash == std::string::npos) return std::nullopt;
    std::optional<Gpu> gpu =
        FindByUuid(inventory.gpus, entry.substr(start, slash - start));
    if (gpu.has_value()) {
      gpu->uuid = absl::StrCat("MIG-", gpu->uuid, entry.substr(slash));
    }
    return gpu;
  }
  if (entry.starts_with("MIG-")) {
    return FindByUuid(inventory.mig_instances, entry);
  }
  // CUDA ignores what follows the digits.
  char* end = nullptr;
  const int64_t index = std::strtoll(entry.c_str(), &end, 10);
  if (end == entry.c_str() || index < 0 ||
      index >= std::ssize(inventory.gpus)) {
    return std::nullopt;
  }
  ASSIGN_OR_RETURN(Gpu gpu, absl::StatusOr<Gpu>(inventory.gpus[index]));
  return gpu;
}

// The UUIDs of all GPUs that this process may use, in the order in which CUDA
// numbers them. Empty if CUDA does not work. A child process asks CUDA, so that
// this one holds no GPU.
std::vector<std::string> AskCudaForOrder() {
  const std::string text = OutputOfChild([] {
    unsetenv(kVariable);
    return absl::StrJoin(CudaUuids().value_or(std::vector<std::string>()), ",");
  });
  return absl::StrSplit(text, ',', absl::SkipEmpty());
}

// NVML lists GPUs by PCI address, and CUDA the fastest first. Only CUDA knows
// which that is. Asking it takes a second, so that is skipped if all GPUs are
// alike.
void NumberAsCudaDoes(const Environment& environment, Inventory& inventory) {
  if (inventory.models.size() < 2 ||
      Lookup(environment, "CUDA_DEVICE_ORDER") == "PCI_BUS_ID") {
    return;
  }
  static const auto& order = *new auto(AskCudaForOrder());
  std::ranges::stable_sort(
      inventory.gpus, {}, [&](const absl::StatusOr<Gpu>& gpu) {
        return gpu.ok() ? std::ranges::find(order, gpu->uuid) : order.end();
      });
}

}  // namespace

std::vector<std::string> VisibleNames(const Environment& environment,
                                      const std::string& variable,
                                      size_t count) {
  // Not Lookup: an empty value hides every GPU.
  const auto list = environment.find(variable);
  std::vector<std::string> names;
  if (list == environment.end()) {
    for (size_t i = 0; i < count; ++i) names.push_back(std::to_string(i));
    return names;
  }
  names = absl::StrSplit(list->second, ',');
  for (std::string& name : names) absl::StripAsciiWhitespace(&name);
  return names;
}

absl::StatusOr<std::vector<Gpu>> VisibleGpus(const Environment& environment) {
  ASSIGN_OR_RETURN(const std::optional<NvmlApi> nvml, LoadNvml());
  if (!nvml.has_value()) return std::vector<Gpu>();
  return VisibleGpus(environment, *nvml);
}

absl::StatusOr<std::vector<Gpu>> VisibleGpus(const Environment& environment,
                                             const NvmlApi& nvml) {
  // Hiding every GPU must work even where the driver does not.
  const std::string first = VisibleNames(environment, kVariable, 1).front();
  if (first.empty() || first.starts_with('-')) return std::vector<Gpu>();

  ASSIGN_OR_RETURN(Inventory inventory, TakeInventory(nvml));
  NumberAsCudaDoes(environment, inventory);
  std::vector<Gpu> gpus;
  std::set<std::string> uuids;
  for (std::string& name :
       VisibleNames(environment, kVariable, inventory.gpus.size())) {
    ASSIGN_OR_RETURN(std::optional<Gpu> gpu, Resolve(inventory, name));
    if (!gpu.has_value()) break;
    // CUDA shows nothing for a list that names a GPU twice.
    if (!uuids.insert(gpu->uuid).second) return std::vector<Gpu>();
    gpu->visible_name = std::move(name);
    gpus.push_back(*std::move(gpu));
  }
  return gpus;
}

}  // namespace muster
