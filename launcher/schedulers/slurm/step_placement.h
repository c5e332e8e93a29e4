// From the variables of a Slurm step to a plan.
#ifndef LAUNCHER_SCHEDULERS_SLURM_STEP_PLACEMENT_H_
#define LAUNCHER_SCHEDULERS_SLURM_STEP_PLACEMENT_H_

#include "absl/status/status.h"
#include "common/environment.h"
#include "launcher/config/launch_plan.h"

namespace muster {

// For `srun muster run`: supplies what the flags leave open. There is one node
// for each of the step's machines, or for each task where the tasks have GPUs
// of their own. It does not return in a task that only lends its CPUs to the
// first on its node. The caller must have one thread.
absl::Status PlaceBySlurmStep(const Environment& environment, LaunchPlan& plan);

// For the own agent of a program that srun started: supplies the job's id, and
// the master's address and port where the plan has none.
absl::Status PlaceSlurmTask(const Environment& environment, LaunchPlan& plan);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SLURM_STEP_PLACEMENT_H_
