// `muster exec`: runs a command, with muster in the place of its torchrun.
#ifndef LAUNCHER_COMMANDS_EXEC_EXEC_COMMAND_H_
#define LAUNCHER_COMMANDS_EXEC_EXEC_COMMAND_H_

#include <string>

#include "absl/status/status.h"
#include "launcher/config/command_line.h"

namespace muster {

// Returns only if the command was not started.
absl::Status RunExec(const ParsedCommand& parsed,
                     const std::string& invoked_as);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_EXEC_EXEC_COMMAND_H_
