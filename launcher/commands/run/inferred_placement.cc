#include "launcher/commands/run/inferred_placement.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/slurm_step.h"
#include "common/status_macros.h"
#include "launcher/schedulers/slurm/sibling_tasks.h"
#include "launcher/schedulers/slurm/slurm.h"
#include "launcher/schedulers/slurm/slurm_address.h"

namespace muster {
namespace {

constexpr const char* kPlacementFlags[] = {
    "nnodes",       "node-rank",     "master-addr", "master-port",
    "rdzv-backend", "rdzv-endpoint", "standalone"};

// Makes one node of the tasks that share a machine, with a worker for each.
absl::Status MergeTasks(const SlurmStep& step, Settings& flags,
                        NodeOptions& options) {
  flags.SetDefault("nproc-per-node", {"SLURM_STEP_TASKS_PER_NODE",
                                      absl::StrCat(step.tasks_here)});
  if (step.tasks_here == 1) return absl::OkStatus();
  if (step.local_task_rank > 0) {
    RETURN_IF_ERROR(StandByFirstTask(step));
    _exit(0);
  }
  if (const absl::Status gathered = GatherSiblingTasks(step); !gathered.ok()) {
    options.remarks.push_back(absl::StrCat("warning: ", gathered.message()));
  }
  return absl::OkStatus();
}

absl::Status PlaceBySlurmStep(const Invocation& invocation, Settings& flags,
                              NodeOptions& options) {
  ASSIGN_OR_RETURN(const SlurmStep step, ReadSlurmStep(options.environment));
  flags.SetDefault("rdzv-id", {"the step's id", step.id});
  int nodes = step.nodes;
  int node_rank = step.node_rank;
  if (invocation.as_torchrun()) {
    // Its default is one worker, whatever the step has.
  } else if (step.tasks > step.nodes && !step.gpus_are_bound) {
    RETURN_IF_ERROR(MergeTasks(step, flags, options));
  } else {
    // Only a task's own children can use its GPUs, so each task is a node.
    if (step.tasks > step.nodes) {
      nodes = step.tasks;
      node_rank = step.task_rank;
    }
    if (step.gpus > 0 && invocation.subcommand != Subcommand::kCheck) {
      flags.SetDefault("nproc-per-node",
                       {"SLURM_GPUS_ON_NODE", absl::StrCat(step.gpus)});
    }
  }
  if (nodes == 1) return absl::OkStatus();

  const std::string host =
      AddressOfSlurmNode(step.first_node, options.environment);
  flags.Set("nnodes", {"the step's size", absl::StrCat(nodes)});
  flags.Set("node-rank", {"the rank in the step", absl::StrCat(node_rank)});
  flags.Set("master-addr", {"the first host of SLURM_STEP_NODELIST", host});
  flags.Set("master-port", {"the step's port", absl::StrCat(step.port)});
  if (HasBootstrap(options.environment)) {
    options.remarks.push_back(absl::StrFormat(
        "placed by the Slurm step, not by RANK and WORLD_SIZE: node %d of %d, "
        "master at %s:%d",
        node_rank, nodes, host, step.port));
  }
  return absl::OkStatus();
}

absl::Status PlaceByVariables(Settings& flags, NodeOptions& options) {
  ASSIGN_OR_RETURN(const std::optional<Bootstrap> read,
                   ReadBootstrap(options.environment));
  const Bootstrap bootstrap = read.value_or(Bootstrap());
  flags.Set("nnodes", {"WORLD_SIZE", absl::StrCat(bootstrap.world_size)});
  flags.Set("node-rank", {"RANK", absl::StrCat(bootstrap.rank)});
  flags.Set("master-addr", {"MASTER_ADDR", bootstrap.master_addr});
  flags.Set("master-port",
            {"MASTER_PORT", absl::StrCat(bootstrap.master_port)});
  options.remarks.push_back(absl::StrFormat(
      "placed by RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT: node %d of %d, "
      "master at %s:%d",
      bootstrap.rank, bootstrap.world_size, bootstrap.master_addr,
      bootstrap.master_port));
  return absl::OkStatus();
}

// An index in a job of one node only tells independent jobs apart.
void TakeRankFromIndex(const Environment& environment, Settings& flags) {
  constexpr char kIndex[] = "JOB_COMPLETION_INDEX";
  const std::optional<std::string> index = Lookup(environment, kIndex);
  const std::string nodes = flags.Text("nnodes", "1");
  if (index && nodes != "1" && nodes != "1:1" &&
      flags.Text("rdzv-backend", "static") == "static") {
    flags.SetDefault("node-rank", {kIndex, *index});
  }
}

// It is what one tries when the step's port is taken.
void WarnOfLonePort(const Settings& flags, NodeOptions& options) {
  const auto given = [&](const char* name) { return flags.Has(name); };
  if (flags.Has("master-port") &&
      std::ranges::count_if(kPlacementFlags, given) == 1 &&
      Lookup(options.environment, "SLURM_STEP_NUM_NODES") != "1" &&
      InSlurmStep(options.environment)) {
    options.remarks.emplace_back(
        "warning: with --master-port alone, each node of the step runs a job "
        "of its own. Add --nnodes, --node-rank and --master-addr for one job, "
        "or --standalone.");
  }
}

}  // namespace

bool IsPlaced(const Settings& flags, const Environment& environment) {
  // With LOCAL_RANK, the variables describe a worker that we run inside of.
  return Lookup(environment, "LOCAL_RANK") ||
         std::ranges::any_of(kPlacementFlags,
                             [&](const char* name) { return flags.Has(name); });
}

absl::Status InferPlacement(const Invocation& invocation, Settings& flags,
                            NodeOptions& options) {
  const Environment& environment = options.environment;
  if (IsPlaced(flags, environment)) {
    WarnOfLonePort(flags, options);
    TakeRankFromIndex(environment, flags);
    return absl::OkStatus();
  }
  if (InSlurmStep(environment)) {
    return PlaceBySlurmStep(invocation, flags, options);
  }
  if (HasBootstrap(environment)) return PlaceByVariables(flags, options);
  return absl::OkStatus();
}

}  // namespace muster
