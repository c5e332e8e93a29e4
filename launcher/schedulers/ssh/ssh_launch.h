// From --hosts to each node's plan, on both ends of ssh.
#ifndef LAUNCHER_SCHEDULERS_SSH_SSH_LAUNCH_H_
#define LAUNCHER_SCHEDULERS_SSH_SSH_LAUNCH_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/environment.h"
#include "launcher/config/command_line.h"
#include "launcher/config/launch_plan.h"

namespace muster {

// Starts a node on each host, and ends the process with the job's status.
// Returns only for bad flags or files. `passed` is set on every node.
absl::Status BecomeFrontEnd(const ParsedCommand& parsed, const LaunchPlan& plan,
                            Environment passed, Environment environment);

// On a node: waits for the front end's job, sets its variables in this process,
// and returns this node's plan. It forks as AwaitRemoteJob does.
absl::StatusOr<LaunchPlan> AwaitRemotePlan(const Command& command,
                                           const std::string& invoked_as);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SSH_SSH_LAUNCH_H_
