#include "launcher/cli/device_options.h"

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "launcher/devices/cpus.h"
#include "launcher/devices/gpus.h"
#include "launcher/devices/numa_binding.h"
#include "launcher/frameworks/framework.h"

namespace muster {
namespace {

constexpr int kMaxWorkersPerNode = 16384;

absl::StatusOr<int> CountWorkers(const Setting& setting,
                                 const Environment& environment) {
  if (setting.value == "cpu") return UsableCpuCount();
  if (setting.value != "gpu" && setting.value != "auto") {
    absl::StatusOr<int> count = setting.Int(1, kMaxWorkersPerNode);
    if (count.ok()) return count;
    return setting.Invalid(absl::StrFormat(
        "gpu, cpu, auto, or a number from 1 to %d. muster counts only NVIDIA "
        "GPUs; for other devices, give their number",
        kMaxWorkersPerNode));
  }
  ASSIGN_OR_RETURN(const std::vector<Gpu> gpus, VisibleGpus(environment));
  if (!gpus.empty()) return static_cast<int>(gpus.size());
  if (setting.value == "auto") return UsableCpuCount();
  return absl::InvalidArgumentError(absl::StrCat(
      setting.source,
      " is gpu, but no NVIDIA GPU is visible. Check nvidia-smi and "
      "CUDA_VISIBLE_DEVICES, or give a number."));
}

// A check of one rank would show nothing.
absl::StatusOr<int> CountCheckers(const Settings& flags,
                                  const NodeOptions& options) {
  if (flags.Text("device", "auto") != "cpu") {
    ASSIGN_OR_RETURN(const auto gpus, VisibleGpus(options.environment));
    if (!gpus.empty()) return static_cast<int>(gpus.size());
  }
  return options.rules().max_nodes() == 1 ? 2 : 1;
}

absl::StatusOr<std::vector<std::string>> VirtualGpus(
    int workers, const Environment& environment) {
  std::vector<std::string> gpus;
  const auto visible = environment.find("CUDA_VISIBLE_DEVICES");
  if (visible == environment.end()) {
    for (int i = 0; i < workers; ++i) gpus.push_back(absl::StrCat(i));
    return gpus;
  }
  gpus = absl::StrSplit(visible->second, ',', absl::SkipWhitespace());
  for (std::string& gpu : gpus) absl::StripAsciiWhitespace(&gpu);
  if (std::cmp_greater_equal(gpus.size(), workers)) return gpus;
  return absl::InvalidArgumentError(absl::StrFormat(
      "--virtual-local-rank needs a GPU for each of %d workers, but "
      "CUDA_VISIBLE_DEVICES is '%s'. List more, or start fewer.",
      workers, visible->second));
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
  ASSIGN_OR_RETURN(const std::vector<Gpu> gpus, VisibleGpus(environment));
  return CpusForWorkers(bindings.at(name), gpus, workers);
}

}  // namespace

absl::Status ReadDevices(Subcommand subcommand, const Settings& flags,
                         NodeOptions& options) {
  const Environment& environment = options.environment;
  int workers = 1;
  if (const Setting* given = flags.Find("nproc-per-node")) {
    ASSIGN_OR_RETURN(workers, CountWorkers(*given, environment));
  } else if (subcommand == Subcommand::kCheck) {
    ASSIGN_OR_RETURN(workers, CountCheckers(flags, options));
  }
  options.agent.hello.set_workers(workers);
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
    ASSIGN_OR_RETURN(options.workers.virtual_gpus,
                     VirtualGpus(workers, environment));
  }
  if (flags.Has("numa-binding")) {
    ASSIGN_OR_RETURN(options.workers.cpus,
                     BoundCpus(flags, workers, environment));
  }
  return absl::OkStatus();
}

}  // namespace muster
