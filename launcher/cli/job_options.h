// From flags to the job's shape: who meets where, and by which rules.
#ifndef LAUNCHER_CLI_JOB_OPTIONS_H_
#define LAUNCHER_CLI_JOB_OPTIONS_H_

#include "absl/status/status.h"
#include "common/bootstrap.h"
#include "launcher/cli/command_line.h"
#include "launcher/node/options.h"

namespace muster {

// If no flag places the job, takes its placement from a Slurm step, or else
// from MASTER_ADDR, MASTER_PORT, WORLD_SIZE and RANK, and remarks on it.
absl::Status InferPlacement(Settings& flags, NodeOptions& options);

// Sets the flags that the four variables stand for.
void PlaceBy(const Bootstrap& bootstrap, Settings& flags);

// Fills in `hosting`, `store_limits` and all of `agent`, except the number of
// workers. `options.environment` must be set.
absl::Status ReadJobOptions(const Settings& flags, NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_CLI_JOB_OPTIONS_H_
