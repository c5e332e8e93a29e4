#ifndef LAUNCHER_CLI_FRAMEWORK_CHOICE_H_
#define LAUNCHER_CLI_FRAMEWORK_CHOICE_H_

#include <string>

#include "absl/status/status.h"
#include "launcher/cli/command_line.h"
#include "launcher/node/options.h"

namespace muster {

// Reads --framework. Without it, a command that plainly uses MPI gets mpi,
// since under torch each of its workers would be a job of one. Refuses a
// program of Open MPI. `python` is the text of the script, if the command is
// one, and the workers' program must be in `options`.
absl::Status ChooseFramework(const CommandLine& line,
                             const Invocation& invocation,
                             const std::string& python, NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_CLI_FRAMEWORK_CHOICE_H_
