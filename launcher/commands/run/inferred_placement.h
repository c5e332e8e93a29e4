// The placement of a job whose flags give none.
#ifndef LAUNCHER_COMMANDS_RUN_INFERRED_PLACEMENT_H_
#define LAUNCHER_COMMANDS_RUN_INFERRED_PLACEMENT_H_

#include "absl/status/status.h"
#include "launcher/config/command_line.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Whether a flag places the job, or this process is itself a worker.
bool IsPlaced(const Settings& flags, const Environment& environment);

// Sets flags from a Slurm step, from MASTER_ADDR, MASTER_PORT, WORLD_SIZE and
// RANK, or from a Kubernetes Job's index. The caller must have one thread.
//
// It does not return in a Slurm task that only stands by its node's first task.
absl::Status InferPlacement(const Invocation& invocation, Settings& flags,
                            NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_RUN_INFERRED_PLACEMENT_H_
