#include "launcher/runtime/setup/device_options.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/devices/amd_gpus.h"
#include "launcher/runtime/devices/cpus.h"
#include "launcher/runtime/devices/gpus.h"
#include "launcher/runtime/devices/numa_binding.h"
#include "launcher/runtime/frameworks/framework.h"

namespace muster {
namespace {

// NVIDIA's, or else AMD's.
absl::StatusOr<std::vector<Gpu>> AnyGpus(const Environment& environment) {
  ASSIGN_OR_RETURN(std::vector<Gpu> gpus, VisibleGpus(environment));
  return gpus.empty() ? VisibleAmdGpus(environment) : gpus;
}

absl::StatusOr<int> CountWorkers(const Given<WorkerCount>& count,
                                 const Environment& environment) {
  if (count->kind == WorkerCount::kNumber) return count->number;
  if (count->kind == WorkerCount::kPerCpu) return UsableCpuCount();
  ASSIGN_OR_RETURN(const std::vector<Gpu> gpus, AnyGpus(environment));
  if (!gpus.empty()) return static_cast<int>(gpus.size());
  if (count->kind == WorkerCount::kAuto) return UsableCpuCount();
  return absl::InvalidArgumentError(absl::StrCat(
      count.origin().source,
      " is gpu, but no GPU of NVIDIA or AMD is visible. Check nvidia-smi or "
      "rocm-smi, and CUDA_VISIBLE_DEVICES, or give a number."));
}

// Returns the number of workers that the check takes by default.
absl::StatusOr<int> PrepareCheck(const std::string& device,
                                 NodeOptions& options) {
  if (device != "cpu") {
    ASSIGN_OR_RETURN(const auto gpus, VisibleGpus(options.environment));
    if (!gpus.empty()) {
      // Otherwise the check would pass on the CPU if CUDA cannot use them.
      options.workers.program.emplace_back("--has-gpus");
      return static_cast<int>(gpus.size());
    }
    if (!VisibleAmdGpus(options.environment).empty()) {
      options.remarks.emplace_back(
          "warning: the library has no collectives on AMD GPUs, so those are "
          "not checked.");
    }
  }
  // A check of one rank would show nothing.
  return options.rules().max_nodes() == 1 ? 2 : 1;
}

absl::Status ShowOneGpuEach(int workers, const Environment& environment,
                            WorkerOptions& options) {
  constexpr char kCuda[] = "CUDA_VISIBLE_DEVICES";
  ASSIGN_OR_RETURN(const std::vector<Gpu> gpus, VisibleGpus(environment));
  const std::string list = gpus.empty() ? HipVariable(environment) : kCuda;
  options.virtual_gpus =
      VisibleNames(environment, list, std::max<size_t>(workers, gpus.size()));
  std::erase(options.virtual_gpus, "");
  if (std::cmp_less(options.virtual_gpus.size(), workers)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--virtual-local-rank needs a GPU for each of %d workers, but %s is "
        "'%s'. List more, or start fewer.",
        workers, list, environment.at(list)));
  }
  // Only GPUs that are known to exist can be shared out among a machine's
  // nodes.
  options.virtual_gpus.resize(std::max<size_t>(workers, gpus.size()));
  for (int i = 0; i < std::ssize(options.virtual_gpus); ++i) {
    // A UUID means the same GPU whatever order the worker has CUDA take.
    const std::string& name =
        i < std::ssize(gpus) ? gpus[i].uuid : options.virtual_gpus[i];
    options.gpu_variables.push_back({{kCuda, name}, {list, name}});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::vector<int>>> BoundCpus(
    const std::string& binding, int workers, const Environment& environment) {
  const std::map<std::string, NumaBinding> bindings = {
      {"node", NumaBinding::kNode},
      {"socket", NumaBinding::kSocket},
      {"exclusive", NumaBinding::kExclusive},
      {"core-complex", NumaBinding::kCoreComplex}};
  ASSIGN_OR_RETURN(const std::vector<Gpu> gpus, AnyGpus(environment));
  return CpusForWorkers(bindings.at(binding), gpus, workers);
}

}  // namespace

void IdentifyGpus(NodeOptions& options) {
  if (options.rules().max_nodes() == 1) return;
  const Environment& environment = options.environment;
  proto::Hello& hello = options.agent.hello;
  // A broken driver must not stop a job that needs no GPU.
  if (const auto gpus = VisibleGpus(environment); gpus.ok()) {
    for (const Gpu& gpu : *gpus) hello.add_gpus(gpu.uuid);
    if (!hello.has_location() && !gpus->empty())
      hello.set_location(gpus->front().nvlink_domain);
  }
  if (hello.gpus_size() > 0) return;
  // By address, since some of AMD's models have no UUID.
  for (const Gpu& gpu : VisibleAmdGpus(environment)) {
    hello.add_gpus(gpu.pci_bus_id);
  }
  if (hello.gpus_size() > 0) return;
  for (const std::string& name :
       VisibleNames(environment, "CUDA_VISIBLE_DEVICES", 0)) {
    hello.add_gpus(Printable(name));
  }
}

absl::Status SetDevices(const LaunchPlan& plan, NodeOptions& options) {
  const Environment& environment = options.environment;
  int workers = 1;
  if (plan.command == Command::kCheck) {
    ASSIGN_OR_RETURN(workers, PrepareCheck(plan.workers.check_device, options));
  }
  if (plan.placement.workers) {
    ASSIGN_OR_RETURN(workers,
                     CountWorkers(plan.placement.workers, environment));
  }
  options.agent.hello.set_workers(workers);
  IdentifyGpus(options);
  if (plan.workers.stdin_rank && options.rules().max_nodes() == 1) {
    RETURN_IF_ERROR(
        plan.workers.stdin_rank.origin().Int(0, workers - 1).status());
  }
  const Framework& framework = FrameworkOf(options.rules());
  if (framework.counts_gpus) {
    ASSIGN_OR_RETURN(const std::vector<Gpu> gpus, VisibleGpus(environment));
    options.workers.gpus = gpus.size();
  }
  if (plan.workers.virtual_local_rank ||
      (framework.takes_every_gpu && workers > 1 &&
       std::cmp_greater_equal(options.workers.gpus, workers))) {
    RETURN_IF_ERROR(ShowOneGpuEach(workers, environment, options.workers));
  }
  if (const auto& binding = plan.workers.numa_binding) {
    ASSIGN_OR_RETURN(options.workers.cpus,
                     BoundCpus(*binding, workers, environment));
    // Where nodes share a machine, the workers may get GPUs beyond the first
    // `workers`. Offer those only if they can be bound to as well.
    auto& shown = options.workers.virtual_gpus;
    if (std::ssize(shown) > workers) {
      auto all =
          BoundCpus(*binding, static_cast<int>(shown.size()), environment);
      if (all.ok()) options.workers.cpus = *std::move(all);
      shown.resize(options.workers.cpus.size());
    }
  }
  return absl::OkStatus();
}

}  // namespace muster
