// What a worker runs.
#ifndef LAUNCHER_RUNTIME_SETUP_WORKER_COMMAND_H_
#define LAUNCHER_RUNTIME_SETUP_WORKER_COMMAND_H_

#include <string>

#include "absl/status/status.h"
#include "launcher/config/launch_plan.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Returns InvalidArgument for a name that is no framework's.
absl::Status CheckFramework(const Given<std::string>& name);

// Sets the program, its arguments, its framework and who serves the store, for
// `muster run` or `muster check`. Call SetJobOptions first.
absl::Status SetWorkerCommand(const LaunchPlan& plan, NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SETUP_WORKER_COMMAND_H_
