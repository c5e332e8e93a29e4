// The shells' scripts only pass the command line to muster, which answers from
// the tables that its parsers use. So no script can fall behind the program.
#ifndef LAUNCHER_COMMANDS_STEERING_COMPLETION_SCRIPTS_H_
#define LAUNCHER_COMMANDS_STEERING_COMPLETION_SCRIPTS_H_

#include <string>

#include "absl/status/statusor.h"

namespace muster::remote_control {

absl::StatusOr<std::string> CompletionScript(const std::string& shell);

}  // namespace muster::remote_control

#endif  // LAUNCHER_COMMANDS_STEERING_COMPLETION_SCRIPTS_H_
