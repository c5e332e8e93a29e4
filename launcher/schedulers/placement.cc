#include "launcher/schedulers/placement.h"

#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/environment.h"
#include "common/slurm_step.h"
#include "common/status_macros.h"
#include "launcher/schedulers/copies.h"
#include "launcher/schedulers/flux.h"
#include "launcher/schedulers/lsf.h"
#include "launcher/schedulers/mpirun.h"
#include "launcher/schedulers/pbs.h"
#include "launcher/schedulers/sagemaker.h"
#include "launcher/schedulers/skypilot.h"
#include "launcher/schedulers/slurm/slurm.h"
#include "launcher/schedulers/slurm/srun.h"
#include "launcher/schedulers/slurm/step_placement.h"
#include "launcher/schedulers/ssh/ssh_launch.h"

namespace muster {
namespace {

// In an Indexed Job of Kubernetes, a static job of several nodes takes its node
// rank from the pod's index, unless one is given.
absl::Status PlaceByCompletionIndex(const Environment& environment,
                                    Placement& placement) {
  constexpr char kIndex[] = "JOB_COMPLETION_INDEX";
  const std::optional<std::string> index = Lookup(environment, kIndex);
  // With one node, the index only tells independent jobs apart.
  if (!index || placement.node_rank || !placement.is_static() ||
      placement.nodes.value_or({}).max == 1) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const int rank, ParseInt(kIndex, *index, 0, kAny));
  placement.node_rank = {rank, kIndex};
  return absl::OkStatus();
}

// Makes this node RANK of WORLD_SIZE nodes, with the master at MASTER_ADDR and
// MASTER_PORT. Operators such as Kubeflow's set these for each pod.
absl::Status PlaceByRankVariables(const Environment& environment,
                                  LaunchPlan& plan) {
  ASSIGN_OR_RETURN(const std::optional<Bootstrap> read,
                   ReadBootstrap(environment));
  const Bootstrap bootstrap = read.value_or(Bootstrap());
  Placement& placement = plan.placement;
  placement.nodes = {NodeCount::Exactly(bootstrap.world_size), "WORLD_SIZE"};
  placement.node_rank = {bootstrap.rank, "RANK"};
  placement.master_addr = {bootstrap.master_addr, "MASTER_ADDR"};
  placement.master_port = bootstrap.master_port;
  plan.remarks.push_back(absl::StrFormat(
      "placed by RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT: node %d of %d, "
      "master at %s:%d",
      bootstrap.rank, bootstrap.world_size, bootstrap.master_addr,
      bootstrap.master_port));
  return absl::OkStatus();
}

// Whether a worker of muster or torchrun has started this process. RANK and
// LOCAL_RANK do not tell: containers' hooks set them for every Slurm task.
bool IsInsideWorker(const Environment& environment) {
  constexpr char kMark[] = "TORCHELASTIC_RUN_ID";
  const std::optional<std::string> mark = Lookup(environment, kMark);
  // A worker that runs srun passes the mark on to a step of its own.
  return mark && !SlurmTaskBeganWith(environment, kMark, *mark);
}

void WarnOfOneNode(const std::string& though, const char* remedy,
                   LaunchPlan& plan) {
  plan.remarks.push_back(absl::StrFormat(
      "warning: this is a job of one node, though %s. For one job of all, %s. "
      "--standalone says that one node is meant.",
      though, remedy));
}

// The values of the variables that --env names.
absl::StatusOr<Environment> ReadPassedVariables(
    const std::vector<std::string>& words, const Environment& environment) {
  Environment passed;
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    if (name.empty()) {
      return absl::InvalidArgumentError(
          "--env has no name before its value. Write NAME or NAME=VALUE.");
    }
    if (equals == std::string::npos && !environment.contains(name)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "--env names %s, which is not set. Export it, or write %s=VALUE.",
          name, name));
    }
    passed[name] = equals == std::string::npos ? environment.at(name)
                                               : word.substr(equals + 1);
  }
  return passed;
}

// Flux comes first, since it may run within another's job.
FoundCopies FindSchedulersCopies(const Environment& environment) {
  for (const auto find : {FindFluxCopies, FindPbsCopies, FindLsfCopies,
                          FindSageMakerCopies, FindSkyPilotCopies}) {
    FoundCopies found = find(environment);
    if (!found.ok() || found->has_value()) return found;
  }
  return std::nullopt;
}

}  // namespace

absl::Status PlaceNode(const ParsedCommand& parsed, LaunchPlan& plan) {
  Environment environment = CurrentEnvironment();
  ASSIGN_OR_RETURN(const Environment passed,
                   ReadPassedVariables(plan.workers.variables, environment));
  if (plan.hosts || plan.host_file) {
    return BecomeFrontEnd(parsed, plan, passed, environment);
  }
  for (const auto& [name, value] : passed) {
    setenv(name.c_str(), value.c_str(), 1);
    environment[name] = value;
  }
  RETURN_IF_ERROR(PlaceByCompletionIndex(environment, plan.placement));
  // A scheduler's variables then describe that worker's job.
  if (IsInsideWorker(environment)) return absl::OkStatus();
  const bool is_torchrun = IsTorchrun(plan.invoked_as);
  if (plan.command == Command::kRun && !is_torchrun &&
      SlurmTaskWouldEndFirst(environment)) {
    plan.remarks.emplace_back(
        "warning: at scancel, a requeue or the time limit, Slurm ends the "
        "script and kills the workers before they can save. Write `exec muster "
        "run`, or put srun directly before muster.");
  }
  // Under mpirun, a scheduler's variables describe mpirun or its daemons.
  const FoundCopies ranks = FindMpirunCopies(environment);
  const bool under_mpirun = !ranks.ok() || ranks->has_value();
  if (!under_mpirun && InSlurmStep(environment)) {
    return PlaceBySlurmStep(environment, plan);
  }

  // torchrun ignores these variables. With LOCAL_RANK they describe a worker of
  // some other launcher, and not a node.
  const Placement& placement = plan.placement;
  const bool has_variables = HasBootstrap(environment);
  const bool is_node = !is_torchrun && !Lookup(environment, "LOCAL_RANK");
  if (has_variables && is_node && !placement.names_nodes())
    return PlaceByRankVariables(environment, plan);
  if (under_mpirun) return PlaceAmongCopies(ranks, plan);
  const bool size_is_open = !placement.nodes && !placement.standalone;
  if (const int nodes = NodesOfBatchJob(environment); nodes > 1) {
    if (!is_torchrun && (!has_variables || placement.names_nodes()) &&
        LeavesNodesToSrun(placement))
      return BecomeSrun(parsed, plan, environment);
    plan.hint_for_wait =
        "a batch script runs on its first node alone. Put srun before this "
        "command, so that it runs on all.";
    if (size_is_open)
      WarnOfOneNode(absl::StrCat("the batch job has ", nodes, " nodes"),
                    "put srun before it", plan);
    return absl::OkStatus();
  }
  if (has_variables && size_is_open) {
    if (const std::string& size = environment.at("WORLD_SIZE");
        is_node && size != "1")
      WarnOfOneNode("WORLD_SIZE is " + size, "give --nnodes and --node-rank",
                    plan);
    return absl::OkStatus();
  }
  return PlaceAmongCopies(FindSchedulersCopies(environment), plan);
}

}  // namespace muster
