#include "launcher/schedulers/slurm/step_placement.h"

#include <unistd.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/slurm_step.h"
#include "common/status_macros.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/schedulers/slurm/sibling_tasks.h"
#include "launcher/schedulers/slurm/slurm.h"
#include "launcher/schedulers/slurm/slurm_address.h"

namespace muster {
namespace {

// Makes one node of the tasks that share a machine, with a worker for each.
absl::Status MergeTasks(const SlurmStep& step, LaunchPlan& plan) {
  plan.placement.workers.SetDefault({step.tasks_here},
                                    "SLURM_STEP_TASKS_PER_NODE");
  if (step.tasks_here == 1) return absl::OkStatus();
  if (step.local_task_rank > 0) {
    RETURN_IF_ERROR(WaitForFirstTask(step));
    _exit(0);
  }
  if (const absl::Status gathered = GatherSiblingTasks(step); !gathered.ok()) {
    plan.remarks.push_back(absl::StrCat("warning: ", gathered.message()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status PlaceBySlurmStep(const Environment& environment,
                              LaunchPlan& plan) {
  ASSIGN_OR_RETURN(const SlurmStep step, ReadSlurmStep(environment));
  Placement& placement = plan.placement;
  if (!placement.job_id) placement.job_id = step.id;
  int nodes = step.nodes;
  int node_rank = step.node_rank;
  if (IsTorchrun(plan.invoked_as)) {
    // torchrun's default is one worker, whatever the step has.
  } else if (step.tasks > step.nodes && !step.gpus_are_bound) {
    RETURN_IF_ERROR(MergeTasks(step, plan));
  } else {
    // Only a task's own children can use its GPUs, so each task is a node.
    if (step.tasks > step.nodes) {
      nodes = step.tasks;
      node_rank = step.task_rank;
    }
    if (step.gpus > 0 && plan.command != Command::kCheck) {
      placement.workers.SetDefault({step.gpus}, "SLURM_GPUS_ON_NODE");
    }
  }
  if (nodes == 1) return absl::OkStatus();

  const std::string host = AddressOfSlurmNode(step.first_node, environment);
  placement.SetDefaults(nodes, node_rank, host, step.port, "the Slurm step");
  if (HasBootstrap(environment)) {
    plan.remarks.push_back(absl::StrFormat(
        "placed by the Slurm step, not by RANK and WORLD_SIZE: node %d of %d, "
        "master at %s:%d",
        node_rank, nodes, host, step.port));
  }
  return absl::OkStatus();
}

absl::Status PlaceSlurmTask(const Environment& environment, LaunchPlan& plan) {
  ASSIGN_OR_RETURN(const SlurmStep step, ReadSlurmStep(environment));
  Placement& placement = plan.placement;
  Given<std::string>& host = placement.master_addr;
  placement.job_id = step.id;
  if (!placement.master_port) placement.master_port = step.port;
  if (!host && step.nodes == 1) {
    // As in any job of one machine, nothing listens on the network.
    plan.bind_address = host = {"127.0.0.1", "the job's address"};
  } else if (!host) {
    host = {AddressOfSlurmNode(step.first_node, environment),
            "the first host of the Slurm step"};
  } else if (step.nodes > 1 && IsLoopbackName(*host)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("MASTER_ADDR is %s, but the step has %d nodes. Unset "
                        "it, or set it to rank 0's host.",
                        *host, step.nodes));
  }
  return absl::OkStatus();
}

void WarnOfLonePort(const Environment& environment, LaunchPlan& plan) {
  Placement others = plan.placement;
  others.master_port.reset();
  if (plan.placement.master_port && !others.names_nodes() &&
      Lookup(environment, "SLURM_STEP_NUM_NODES") != "1" &&
      InSlurmStep(environment)) {
    plan.remarks.emplace_back(
        "warning: with --master-port alone, each node of the step runs a job "
        "of its own. Add --nnodes, --node-rank and --master-addr for one job, "
        "or --standalone.");
  }
}

}  // namespace muster
