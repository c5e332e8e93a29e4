#include "launcher/schedulers/task_placement.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/schedulers/mpirun.h"
#include "launcher/schedulers/slurm/step_placement.h"

namespace muster {
namespace {

constexpr char kRemedy[] =
    "Set MASTER_ADDR to rank 0's host and MASTER_PORT to a free port there, "
    "for all ranks.";

}  // namespace

absl::StatusOr<std::string> PlaceTask(const Task& task, pid_t worker,
                                      const Environment& environment,
                                      LaunchPlan& plan) {
  Placement& placement = plan.placement;
  placement.nodes = {NodeCount::Exactly(task.world_size), task.size_variable};
  placement.node_rank = {task.rank, task.rank_variable};
  if (const auto host = Lookup(environment, "MASTER_ADDR")) {
    placement.master_addr = {*host, "MASTER_ADDR"};
  }
  if (const auto port = Lookup(environment, "MASTER_PORT")) {
    ASSIGN_OR_RETURN(placement.master_port,
                     ParseInt("MASTER_PORT", *port, 1, 65535));
  }
  if (task.starter == Task::Starter::kSlurm) {
    RETURN_IF_ERROR(PlaceSlurmTask(environment, plan));
  } else if (task.starter != Task::Starter::kVariables) {
    PlaceMpirunTask(task, worker, environment, plan);
  }
  if (placement.master_addr && placement.master_port) return "";
  if (placement.endpoint) {
    return absl::StrCat(
        " The ranks meet on mpirun's own host. Does none run there? ", kRemedy);
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s says that this is one of %d ranks, but not where the others are. %s",
      task.size_variable, task.world_size, kRemedy));
}

}  // namespace muster
