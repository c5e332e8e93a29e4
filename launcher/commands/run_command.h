// `muster run` and `muster check`.
#ifndef LAUNCHER_COMMANDS_RUN_COMMAND_H_
#define LAUNCHER_COMMANDS_RUN_COMMAND_H_

#include "absl/status/status.h"
#include "launcher/config/launch_plan.h"

namespace muster {

// Runs one node of a job, whose plan is complete, and ends the process with the
// job's status. Returns only if the node could not start.
absl::Status RunNode(const LaunchPlan& plan);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_RUN_COMMAND_H_
