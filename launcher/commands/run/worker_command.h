// What a worker runs.
#ifndef LAUNCHER_COMMANDS_RUN_WORKER_COMMAND_H_
#define LAUNCHER_COMMANDS_RUN_WORKER_COMMAND_H_

#include "absl/status/status.h"
#include "launcher/config/command_line.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Fills in the program, its arguments, its framework and who serves the store,
// for `muster run`. The meeting place must be in `options`.
absl::Status ReadRunCommand(const CommandLine& line,
                            const Invocation& invocation, NodeOptions& options);

// The same for `muster check`, whose worker is installed with the binary.
absl::Status ReadCheckCommand(const CommandLine& line, NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_RUN_WORKER_COMMAND_H_
