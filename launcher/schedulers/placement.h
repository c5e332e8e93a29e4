// Completes a plan from whatever started this process.
#ifndef LAUNCHER_SCHEDULERS_PLACEMENT_H_
#define LAUNCHER_SCHEDULERS_PLACEMENT_H_

#include "absl/status/status.h"
#include "launcher/config/command_line.h"
#include "launcher/config/launch_plan.h"

namespace muster {

// Sets the variables of --env in this process, and then fills in what the flags
// leave open: by a Slurm step, by MASTER_ADDR, MASTER_PORT, WORLD_SIZE and
// RANK, by a Kubernetes Job's index, or by mpirun or another scheduler. The
// caller must have one thread.
//
// It returns only an error if this process is not to be a node itself: with
// --hosts it becomes the ssh front end, in a batch script of several nodes it
// becomes srun, and as a further task on a node it waits for the first.
absl::Status PlaceNode(const ParsedCommand& parsed, LaunchPlan& plan);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_PLACEMENT_H_
