#include "launcher/schedulers/placement.h"

#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/environment.h"
#include "common/slurm_step.h"
#include "common/status_macros.h"
#include "launcher/schedulers/kubernetes.h"
#include "launcher/schedulers/rank_variables.h"
#include "launcher/schedulers/slurm/slurm.h"
#include "launcher/schedulers/slurm/srun.h"
#include "launcher/schedulers/slurm/step_placement.h"
#include "launcher/schedulers/ssh/ssh_launch.h"

namespace muster {
namespace {

struct Scheduler {
  bool (*started_us)(const Environment& environment);
  // Fills in what the plan leaves open.
  absl::Status (*place)(const Environment& environment, LaunchPlan& plan);
};

// For a node that no flag places. The first that applies is used.
constexpr Scheduler kSchedulers[] = {
    {InSlurmStep, PlaceBySlurmStep},
    {HasBootstrap, PlaceByRankVariables},
};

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
  // LOCAL_RANK means that we run inside a worker, and that a scheduler's
  // variables describe that worker's job.
  if (plan.placement.names_nodes() || Lookup(environment, "LOCAL_RANK")) {
    WarnOfLonePort(environment, plan);
    return PlaceByCompletionIndex(environment, plan);
  }
  for (const Scheduler& scheduler : kSchedulers) {
    if (scheduler.started_us(environment))
      return scheduler.place(environment, plan);
  }
  if (NodesOfBatchJob(environment) > 1 && !IsTorchrun(plan.invoked_as)) {
    return BecomeSrun(parsed, plan, environment);
  }
  return absl::OkStatus();
}

}  // namespace muster
