#include "launcher/schedulers/slurm/step_placement.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/slurm_step.h"
#include "common/status_macros.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/schedulers/slurm/gpu_shares.h"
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
  absl::Status merged = MergeSiblingTasks(step, plan.workers.command);
  if (merged.ok() || absl::IsInvalidArgument(merged) ||
      step.local_task_rank > 0)
    return merged;
  plan.remarks.push_back(absl::StrCat("warning: ", merged.message()));
  return absl::OkStatus();
}

// The host that the flags give for the master. Empty if there is none.
std::string GivenHost(const Placement& placement) {
  const std::string host = placement.endpoint.value_or({}).host;
  return host.empty() && placement.is_static()
             ? placement.master_addr.value_or("")
             : host;
}

// Whether the flags ask for a job of one node in every task.
bool AsksForSingleNodes(const SlurmStep& step, const Placement& placement) {
  if (placement.nodes) return placement.nodes->max == 1 || placement.standalone;
  return placement.standalone || placement.master_port == 0 ||
         placement.endpoint.value_or({}).port == 0 ||
         (step.nodes == 1 && placement.names_nodes());
}

// Whether the tasks that share a machine are separate nodes of the job.
absl::StatusOr<bool> EachTaskIsANode(const SlurmStep& step,
                                     const Given<NodeCount>& nodes) {
  if (step.tasks == step.nodes) return false;
  // Another component's tasks may be bound to GPUs, and all must count alike.
  if (step.is_heterogeneous && !nodes) return true;
  if (!step.gpus_are_bound) {
    return nodes && (nodes->min > step.nodes || nodes->max == step.tasks);
  }
  // Only a task's own children can use its GPUs.
  if (!nodes || nodes->max > step.nodes) return true;
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s counts hosts, but the step has %d tasks on %s, and Slurm binds GPUs "
      "to each task. Use --ntasks-per-node=1 and --gpus-per-node, or leave out "
      "--nnodes and --nproc-per-node.",
      nodes.origin().source, step.tasks, Count(step.nodes, "host")));
}

// Where this launcher stands among those that the step has.
struct Launchers {
  int count = 0;
  int rank = 0;
};

// Supplies the size, the rank and the master's address, as far as they are
// open.
void CompletePlacement(const SlurmStep& step, Launchers launchers,
                       const Environment& environment, LaunchPlan& plan) {
  Placement& placement = plan.placement;
  const std::string given_host = GivenHost(placement);
  const std::string host =
      given_host.empty() ? AddressOfSlurmNode(step.first_node, environment)
                         : given_host;
  const int port = given_host.empty() ? step.port : kStaticPort;
  if (given_host.empty()) {
    plan.hint_for_wait = absl::StrFormat(
        "the job expects muster on each node of the Slurm step, with its "
        "master "
        "on %s. For a job on this node alone, give --standalone.",
        step.first_node);
  }
  placement.nodes.SetDefault(NodeCount::Exactly(launchers.count),
                             "the size of the Slurm step");
  // Fixed ranks allow neither spares nor a range of sizes.
  if (!placement.backend && !placement.node_rank &&
      placement.nodes->min < std::max(placement.nodes->max, launchers.count)) {
    placement.backend = Backend::kC10d;
  }
  if (placement.is_static()) {
    placement.SetDefaults(launchers.count, launchers.rank, host, port,
                          "the Slurm step");
  } else if (GivenHost(placement).empty()) {
    placement.endpoint = {Endpoint{host, placement.master_port.value_or(port)},
                          "the first host of the Slurm step"};
    if (given_host.empty() && launchers.rank == 0)
      plan.rendezvous.is_host = true;
  }
  // Under c10d, nodes outside the step that dial a given host must have our id.
  if (!placement.job_id && (given_host.empty() || placement.is_static()))
    placement.job_id = step.id;
  if (given_host.empty()) placement.started_nodes = launchers.count;
  if (HasBootstrap(environment) && !Lookup(environment, "LOCAL_RANK")) {
    plan.remarks.push_back(absl::StrFormat(
        "placed by the Slurm step, not by RANK and WORLD_SIZE: node %d of %d, "
        "master at %s:%d",
        launchers.rank, launchers.count, host,
        placement.master_port.value_or(port)));
  }
}

}  // namespace

absl::Status PlaceBySlurmStep(const Environment& environment,
                              LaunchPlan& plan) {
  Placement& placement = plan.placement;
  if (placement.standalone) return absl::OkStatus();
  ASSIGN_OR_RETURN(SlurmStep step, ReadSlurmStep(environment));
  if (!placement.location) placement.location = step.location;
  if (AsksForSingleNodes(step, placement)) return absl::OkStatus();
  if (IsTorchrun(plan.invoked_as) && !placement.nodes &&
      step.tasks > step.nodes) {
    plan.remarks.emplace_back(
        "warning: as with torchrun, each task of the step runs a job of its "
        "own. Give --nnodes for one job, or --standalone.");
    return absl::OkStatus();
  }
  const std::string host = GivenHost(placement);
  if (!placement.nodes && IsLoopbackName(host)) {
    plan.remarks.push_back(absl::StrFormat(
        "warning: the master's address is %s, so each node of the step runs a "
        "job of its own. Leave it out for one job, or give --standalone.",
        host));
    return absl::OkStatus();
  }

  ASSIGN_OR_RETURN(const bool by_task, EachTaskIsANode(step, placement.nodes));
  const Launchers launchers = by_task ? Launchers{step.tasks, step.task_rank}
                                      : Launchers{step.nodes, step.node_rank};
  if (placement.nodes && placement.nodes->min > launchers.count) {
    // The job's other nodes are outside the step, and so must be told a place.
    if (launchers.count == 1 || !host.empty() || placement.node_rank ||
        placement.master_port) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s asks for %s, but the Slurm step has %d. Give srun --nodes %d, or "
        "leave out --nnodes.",
        placement.nodes.origin().source, Count(placement.nodes->min, "node"),
        launchers.count, placement.nodes->min));
  }

  const bool is_complete = placement.nodes && !host.empty() &&
                           (placement.node_rank || !placement.is_static());
  if (!by_task && step.tasks > step.nodes) {
    // With fixed ranks, the script has probably chosen one task on each host.
    // If not, the master refuses the others.
    if (!is_complete || !placement.is_static())
      RETURN_IF_ERROR(MergeTasks(step, plan));
  } else if (step.tasks_here > 1 && step.gpus > 0 &&
             (step.gpus_may_overlap ||
              (step.is_heterogeneous && !step.gpus_are_bound))) {
    step.gpus = TakeShareOfGpus(step, environment, plan);
  }
  if (launchers.count >= placement.nodes.value_or({}).max)
    placement.started_nodes = launchers.count;
  // Flags that leave nothing open keep torchrun's default of one worker.
  if (is_complete) return absl::OkStatus();
  if (step.gpus > 0 && plan.command != Command::kCheck &&
      !IsTorchrun(plan.invoked_as) &&
      (step.tasks_here == 1 || step.gpus_are_bound ||
       (by_task && step.is_heterogeneous))) {
    placement.workers.SetDefault({step.gpus}, "SLURM_GPUS_ON_NODE");
  }
  if (step.tasks == 1 && placement.names_nodes()) return absl::OkStatus();
  if (launchers.count > 1 || placement.names_nodes()) {
    CompletePlacement(step, launchers, environment, plan);
  } else if (!placement.job_id) {
    placement.job_id = step.id;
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

}  // namespace muster
