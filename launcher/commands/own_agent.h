#ifndef LAUNCHER_COMMANDS_OWN_AGENT_H_
#define LAUNCHER_COMMANDS_OWN_AGENT_H_

#include "absl/status/status.h"

namespace muster {

// The agent that the worker library starts where there is no launcher. Returns
// only if it could not begin.
absl::Status ServeAsOwnAgent();

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_OWN_AGENT_H_
