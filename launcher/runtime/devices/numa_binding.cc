#include "launcher/runtime/devices/numa_binding.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/runtime/devices/topology.h"

namespace muster {
namespace {

using Cpus = std::vector<int>;

// A GPU's place among those on its NUMA node.
struct Place {
  size_t index;
  size_t count;
};

Place PlaceOf(const Topology& topology, int gpu) {
  const auto& all = topology.near_gpu;
  return {
      static_cast<size_t>(std::count(all.begin(), all.begin() + gpu, all[gpu])),
      static_cast<size_t>(std::ranges::count(all, all[gpu]))};
}

std::set<int> WholeSockets(const Topology& topology,
                           const std::set<int>& cpus) {
  std::set<int> sockets;
  for (const auto& [number, cpu] : topology.cpus) {
    if (cpus.contains(number)) sockets.insert(cpu.socket);
  }
  std::set<int> whole;
  for (const auto& [number, cpu] : topology.cpus) {
    if (sockets.contains(cpu.socket)) whole.insert(number);
  }
  return whole;
}

std::vector<Cpus> GroupBy(const Topology& topology, const Cpus& cpus,
                          int Topology::Cpu::* group) {
  std::map<int, Cpus> by_name;
  for (const int cpu : cpus)
    by_name[topology.cpus.at(cpu).*group].push_back(cpu);
  std::vector<Cpus> groups;
  groups.reserve(by_name.size());
  for (auto& [name, members] : by_name) groups.push_back(std::move(members));
  return groups;
}

// The first GPUs get the cores that are left over.
absl::StatusOr<Cpus> ShareOfCores(const std::vector<Cpus>& cores, Place place) {
  if (cores.size() < place.count) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "--numa-binding=exclusive needs a core for each of the %d GPUs on a "
        "NUMA node, but this process may use only %d there. Ask for more CPUs, "
        "or use --numa-binding=node.",
        place.count, cores.size()));
  }
  const auto start = [&](size_t index) {
    return index * (cores.size() / place.count) +
           std::min(index, cores.size() % place.count);
  };
  Cpus share;
  for (size_t i = start(place.index); i < start(place.index + 1); ++i) {
    share.insert(share.end(), cores[i].begin(), cores[i].end());
  }
  std::ranges::sort(share);
  return share;
}

absl::StatusOr<Cpus> CpusForGpu(NumaBinding binding, const Topology& topology,
                                int gpu, Cpus cpus) {
  const std::set<int> near =
      binding == NumaBinding::kSocket
          ? WholeSockets(topology, topology.near_gpu[gpu])
          : topology.near_gpu[gpu];
  std::erase_if(cpus, [&](int cpu) { return !near.contains(cpu); });
  if (cpus.empty()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "This process may use none of the CPUs near the GPU of local rank %d. "
        "Widen its CPU set (taskset, or the scheduler's binding), or drop "
        "--numa-binding.",
        gpu));
  }
  const Place place = PlaceOf(topology, gpu);
  if (binding == NumaBinding::kExclusive) {
    return ShareOfCores(GroupBy(topology, cpus, &Topology::Cpu::core), place);
  }
  if (binding == NumaBinding::kCoreComplex) {
    std::vector<Cpus> caches =
        GroupBy(topology, cpus, &Topology::Cpu::last_level_cache);
    std::ranges::sort(caches, std::less(), [&](const Cpus& cache) {
      return std::pair(-std::ssize(cache),
                       topology.cpus.at(cache[0]).last_level_cache);
    });
    return caches[place.index % caches.size()];
  }
  return cpus;
}

}  // namespace

absl::StatusOr<std::vector<Cpus>> CpusForWorkers(NumaBinding binding,
                                                 const std::vector<Gpu>& gpus,
                                                 int workers,
                                                 const Cpus& usable_cpus) {
  if (workers > std::ssize(gpus)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "--numa-binding needs a GPU for each worker (workers: %d, visible "
        "GPUs: %d). Lower --nproc-per-node, check CUDA_VISIBLE_DEVICES, or "
        "drop the flag.",
        workers, gpus.size()));
  }
  ASSIGN_OR_RETURN(const Topology topology, ReadTopology(gpus));
  std::vector<Cpus> cpus;
  for (int rank = 0; rank < workers; ++rank) {
    ASSIGN_OR_RETURN(cpus.emplace_back(),
                     CpusForGpu(binding, topology, rank, usable_cpus));
  }
  return cpus;
}

}  // namespace muster
