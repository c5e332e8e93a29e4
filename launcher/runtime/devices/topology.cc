#include "launcher/runtime/devices/topology.h"

// Only for hwloc's types: calling its inline helpers would link the library.
#include <hwloc.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/runtime/devices/shared_library.h"

namespace muster {
namespace {

struct HwlocApi {
  decltype(&hwloc_topology_init) init = nullptr;
  decltype(&hwloc_topology_set_flags) set_flags = nullptr;
  decltype(&hwloc_topology_set_type_filter) set_type_filter = nullptr;
  decltype(&hwloc_topology_load) load = nullptr;
  decltype(&hwloc_topology_destroy) destroy = nullptr;
  decltype(&hwloc_get_type_depth) get_type_depth = nullptr;
  decltype(&hwloc_get_obj_by_depth) get_obj_by_depth = nullptr;
  decltype(&hwloc_obj_type_is_dcache) is_data_cache = nullptr;
  decltype(&hwloc_bitmap_next) bitmap_next = nullptr;
};

absl::StatusOr<HwlocApi> LoadHwloc() {
  SharedLibrary library("libhwloc.so.15");
  HwlocApi api;
  library.Find("hwloc_topology_init", api.init);
  library.Find("hwloc_topology_set_flags", api.set_flags);
  library.Find("hwloc_topology_set_type_filter", api.set_type_filter);
  library.Find("hwloc_topology_load", api.load);
  library.Find("hwloc_topology_destroy", api.destroy);
  library.Find("hwloc_get_type_depth", api.get_type_depth);
  library.Find("hwloc_get_obj_by_depth", api.get_obj_by_depth);
  library.Find("hwloc_obj_type_is_dcache", api.is_data_cache);
  library.Find("hwloc_bitmap_next", api.bitmap_next);
  if (library.error().empty()) return api;
  return absl::FailedPreconditionError(absl::StrFormat(
      "--numa-binding cannot load hwloc (%s). Install hwloc 2 (Debian and "
      "Ubuntu: libhwloc15), or drop the flag.",
      library.error()));
}

absl::Status HwlocFailed() {
  return absl::FailedPreconditionError(absl::StrFormat(
      "hwloc cannot read this node's topology: %s. Check that lstopo works, or "
      "drop --numa-binding.",
      std::strerror(errno)));
}

// The first object of a type; next_cousin leads to the others.
hwloc_obj_t First(const HwlocApi& hwloc, hwloc_topology_t topology,
                  hwloc_obj_type_t type) {
  return hwloc.get_obj_by_depth(topology, hwloc.get_type_depth(topology, type),
                                0);
}

Topology::Cpu DescribeCpu(const HwlocApi& hwloc, hwloc_obj_t cpu) {
  // If hwloc reports no cores, each CPU counts as one. With no caches, the
  // socket counts as one cache; with no sockets, the machine as one socket.
  Topology::Cpu groups{.core = static_cast<int>(cpu->os_index),
                       .last_level_cache = -1};
  for (hwloc_obj_t group = cpu; group != nullptr; group = group->parent) {
    const int lowest = hwloc.bitmap_next(group->cpuset, -1);
    if (group->type == HWLOC_OBJ_CORE) groups.core = lowest;
    if (hwloc.is_data_cache(group->type) != 0) groups.last_level_cache = lowest;
    if (group->type == HWLOC_OBJ_PACKAGE) groups.socket = lowest;
  }
  if (groups.last_level_cache < 0) groups.last_level_cache = groups.socket;
  return groups;
}

absl::StatusOr<std::set<int>> CpusNear(const HwlocApi& hwloc,
                                       hwloc_topology_t topology,
                                       const Gpu& gpu) {
  hwloc_obj_t place = First(hwloc, topology, HWLOC_OBJ_PCI_DEVICE);
  for (; place != nullptr; place = place->next_cousin) {
    const auto& pci = place->attr->pcidev;
    const std::string bus_id = absl::StrFormat("%08X:%02X:%02X.%X", pci.domain,
                                               pci.bus, pci.dev, pci.func);
    if (bus_id == absl::AsciiStrToUpper(gpu.pci_bus_id)) break;
  }
  if (place == nullptr) {
    return absl::NotFoundError(absl::StrFormat(
        "GPU %s is not among this node's PCI devices (its address is %s). "
        "Check that /sys/bus/pci is visible, or drop --numa-binding.",
        gpu.visible_name, gpu.pci_bus_id));
  }
  // A NUMA node is a memory child of the object that spans its CPUs.
  while (place->memory_arity == 0 && place->parent != nullptr) {
    place = place->parent;
  }
  std::set<int> cpus;
  for (int cpu = -1; (cpu = hwloc.bitmap_next(place->cpuset, cpu)) >= 0;) {
    cpus.insert(cpu);
  }
  return cpus;
}

}  // namespace

absl::StatusOr<Topology> ReadTopology(const std::vector<Gpu>& gpus) {
  ASSIGN_OR_RETURN(const HwlocApi hwloc, LoadHwloc());
  hwloc_topology_t raw = nullptr;
  if (hwloc.init(&raw) != 0) return HwlocFailed();
  const std::unique_ptr<hwloc_topology, decltype(hwloc.destroy)> owner(
      raw, hwloc.destroy);
  // With CPUs outside the cgroup left out, a GPU would seem near the others.
  // OS devices stay filtered out, which keeps hwloc from starting CUDA.
  if (hwloc.set_flags(raw, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) != 0 ||
      hwloc.set_type_filter(raw, HWLOC_OBJ_PCI_DEVICE,
                            HWLOC_TYPE_FILTER_KEEP_ALL) != 0 ||
      hwloc.load(raw) != 0) {
    return HwlocFailed();
  }

  Topology topology;
  for (hwloc_obj_t cpu = First(hwloc, raw, HWLOC_OBJ_PU); cpu != nullptr;
       cpu = cpu->next_cousin) {
    topology.cpus[static_cast<int>(cpu->os_index)] = DescribeCpu(hwloc, cpu);
  }
  for (const Gpu& gpu : gpus) {
    ASSIGN_OR_RETURN(topology.near_gpu.emplace_back(),
                     CpusNear(hwloc, raw, gpu));
  }
  return topology;
}

}  // namespace muster
