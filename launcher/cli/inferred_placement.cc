#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/host_list.h"
#include "common/status_macros.h"
#include "launcher/cli/job_options.h"

namespace muster {
namespace {

constexpr const char* kPlacementFlags[] = {
    "nnodes",       "node-rank",     "master-addr", "master-port",
    "rdzv-backend", "rdzv-endpoint", "standalone"};

// Below the ports that Linux hands out by itself.
constexpr int kFirstSlurmPort = 20000;
constexpr int kSlurmPorts = 9000;

absl::Status PlaceBySlurmStep(const Environment& environment, Settings& flags,
                              std::vector<std::string>& remarks) {
  const auto variable = [&](const char* name) {
    return Setting{name, Lookup(environment, name).value_or("")};
  };
  ASSIGN_OR_RETURN(const int nodes,
                   variable("SLURM_STEP_NUM_NODES").Int(1, kMaxWorldSize));
  if (nodes == 1) return absl::OkStatus();
  // Steps that share a node must not share a port.
  uint32_t hash = 0;
  for (const char digit : absl::StrCat(variable("SLURM_JOB_ID").value, ".",
                                       variable("SLURM_STEP_ID").value)) {
    hash = hash * 31 + digit;
  }
  const int port = kFirstSlurmPort + static_cast<int>(hash % kSlurmPorts);
  const std::string host = FirstHost(variable("SLURM_STEP_NODELIST").value);
  flags.Set("nnodes", variable("SLURM_STEP_NUM_NODES"));
  flags.Set("node-rank", variable("SLURM_NODEID"));
  flags.Set("master-addr", {"the first host of SLURM_STEP_NODELIST", host});
  flags.Set("master-port", {"the step's port", absl::StrCat(port)});
  if (HasBootstrap(environment)) {
    remarks.push_back(absl::StrFormat(
        "placed by the Slurm step, not by RANK and WORLD_SIZE: node %s of %d, "
        "master at %s:%d",
        variable("SLURM_NODEID").value, nodes, host, port));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status InferPlacement(Settings& flags, NodeOptions& options) {
  const Environment& environment = options.environment;
  // With LOCAL_RANK, the variables describe a worker that we run inside of.
  if (std::ranges::any_of(kPlacementFlags,
                          [&](const char* name) { return flags.Has(name); }) ||
      Lookup(environment, "LOCAL_RANK")) {
    return absl::OkStatus();
  }
  // An interactive shell runs on one node of its step only.
  if (Lookup(environment, "SLURM_STEP_NUM_NODES") &&
      !Lookup(environment, "SLURM_PTY_PORT")) {
    return PlaceBySlurmStep(environment, flags, options.remarks);
  }
  if (!HasBootstrap(environment)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<Bootstrap> read,
                   ReadBootstrap(environment));
  const Bootstrap bootstrap = read.value_or(Bootstrap());
  PlaceBy(bootstrap, flags);
  options.remarks.push_back(absl::StrFormat(
      "placed by RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT: node %d of %d, "
      "master at %s:%d",
      bootstrap.rank, bootstrap.world_size, bootstrap.master_addr,
      bootstrap.master_port));
  return absl::OkStatus();
}

void PlaceBy(const Bootstrap& bootstrap, Settings& flags) {
  flags.Set("nnodes", {"WORLD_SIZE", absl::StrCat(bootstrap.world_size)});
  flags.Set("node-rank", {"RANK", absl::StrCat(bootstrap.rank)});
  flags.Set("master-addr", {"MASTER_ADDR", bootstrap.master_addr});
  flags.Set("master-port",
            {"MASTER_PORT", absl::StrCat(bootstrap.master_port)});
}

}  // namespace muster
