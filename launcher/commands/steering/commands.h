#ifndef LAUNCHER_COMMANDS_STEERING_COMMANDS_H_
#define LAUNCHER_COMMANDS_STEERING_COMMANDS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace muster {

// Runs `muster status`, `muster stop`, `muster completions` or one of their
// like. Like Launch, it ends the process itself once it has begun.
absl::Status RunRemoteControl(const std::string& command,
                              const std::vector<std::string>& arguments);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_STEERING_COMMANDS_H_
