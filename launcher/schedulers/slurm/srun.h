#ifndef LAUNCHER_SCHEDULERS_SLURM_SRUN_H_
#define LAUNCHER_SCHEDULERS_SLURM_SRUN_H_

#include "absl/status/status.h"
#include "common/environment.h"
#include "launcher/config/command_line.h"
#include "launcher/config/launch_plan.h"

namespace muster {

// Whether a batch script's command is for all of its nodes: its flags give no
// address or rank, and do not ask for a single node.
bool LeavesNodesToSrun(const Placement& placement);

// In a batch script: replaces this process with an srun of the same command, on
// all of the job's nodes. Returns only if that fails.
absl::Status BecomeSrun(const ParsedCommand& parsed, const LaunchPlan& plan,
                        Environment environment);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SLURM_SRUN_H_
