#include "launcher/commands/run/device_options.h"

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

constexpr int kMaxWorkersPerNode = 16384;

// NVIDIA's, or else AMD's.
absl::StatusOr<std::vector<Gpu>> AnyGpus(const Environment& environment) {
  ASSIGN_OR_RETURN(std::vector<Gpu> gpus, VisibleGpus(environment));
  return gpus.empty() ? VisibleAmdGpus(environment) : gpus;
}

absl::StatusOr<int> CountWorkers(const Setting& setting,
                                 const Environment& environment) {
  if (setting.value == "cpu") return UsableCpuCount();
  if (setting.value != "gpu" && setting.value != "auto") {
    absl::StatusOr<int> count = setting.Int(1, kMaxWorkersPerNode);
    if (count.ok()) return count;
    return setting.Invalid(absl::StrFormat(
        "gpu, cpu, auto, or a number from 1 to %d. muster counts only the GPUs "
        "of NVIDIA and AMD; for other devices, give their number",
        kMaxWorkersPerNode));
  }
  ASSIGN_OR_RETURN(const std::vector<Gpu> gpus, AnyGpus(environment));
  if (!gpus.empty()) return static_cast<int>(gpus.size());
  if (setting.value == "auto") return UsableCpuCount();
  return absl::InvalidArgumentError(absl::StrCat(
      setting.source,
      " is gpu, but no GPU of NVIDIA or AMD is visible. Check nvidia-smi or "
      "rocm-smi, and CUDA_VISIBLE_DEVICES, or give a number."));
}

// Returns the number of workers that the check takes by default.
absl::StatusOr<int> PrepareCheck(const Settings& flags, NodeOptions& options) {
  if (flags.Text("device", "auto") != "cpu") {
    ASSIGN_OR_RETURN(const auto gpus, VisibleGpus(options.environment));
    if (!gpus.empty()) {
      // Or GPUs that CUDA cannot use would pass as a machine without any.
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
    const Settings& flags, int workers, const Environment& environment) {
  const std::map<std::string, NumaBinding> bindings = {
      {"node", NumaBinding::kNode},
      {"socket", NumaBinding::kSocket},
      {"exclusive", NumaBinding::kExclusive},
      {"core-complex", NumaBinding::kCoreComplex}};
  ASSIGN_OR_RETURN(const std::string name,
                   flags.Choice("numa-binding", {"node", "socket", "exclusive",
                                                 "core-complex"}));
  ASSIGN_OR_RETURN(const std::vector<Gpu> gpus, AnyGpus(environment));
  return CpusForWorkers(bindings.at(name), gpus, workers);
}

}  // namespace

void IdentifyGpus(NodeOptions& options) {
  if (options.rules().max_nodes() == 1) return;
  const Environment& environment = options.environment;
  proto::Hello& hello = options.agent.hello;
  // A broken driver must not stop a job that needs no GPU.
  if (const auto gpus = VisibleGpus(environment); gpus.ok()) {
    for (const Gpu& gpu : *gpus) hello.add_gpus(gpu.uuid);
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

absl::Status ReadDevices(Subcommand subcommand, const Settings& flags,
                         NodeOptions& options) {
  const Environment& environment = options.environment;
  int workers = 1;
  if (subcommand == Subcommand::kCheck) {
    ASSIGN_OR_RETURN(workers, PrepareCheck(flags, options));
  }
  if (const Setting* given = flags.Find("nproc-per-node")) {
    ASSIGN_OR_RETURN(workers, CountWorkers(*given, environment));
  }
  options.agent.hello.set_workers(workers);
  IdentifyGpus(options);
  if (flags.Has("stdin") && options.rules().max_nodes() == 1) {
    RETURN_IF_ERROR(flags.Find("stdin")->Int(0, workers - 1).status());
  }
  const Framework& framework = FrameworkOf(options.rules());
  if (framework.counts_gpus) {
    ASSIGN_OR_RETURN(const std::vector<Gpu> gpus, VisibleGpus(environment));
    options.workers.gpus = gpus.size();
  }
  if (flags.Has("virtual-local-rank") ||
      (framework.takes_every_gpu && workers > 1 &&
       std::cmp_greater_equal(options.workers.gpus, workers))) {
    RETURN_IF_ERROR(ShowOneGpuEach(workers, environment, options.workers));
  }
  if (flags.Has("numa-binding")) {
    ASSIGN_OR_RETURN(options.workers.cpus,
                     BoundCpus(flags, workers, environment));
    // The workers may get later GPUs, but only those that they can be bound to.
    auto& shown = options.workers.virtual_gpus;
    if (std::ssize(shown) > workers) {
      auto all = BoundCpus(flags, static_cast<int>(shown.size()), environment);
      if (all.ok()) options.workers.cpus = *std::move(all);
      shown.resize(options.workers.cpus.size());
    }
  }
  return absl::OkStatus();
}

}  // namespace muster
