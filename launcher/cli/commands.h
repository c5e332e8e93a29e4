// The binary's commands. Each ends the process itself once its job has begun,
// and returns only if it could not begin, or had only to print help.
#ifndef LAUNCHER_CLI_COMMANDS_H_
#define LAUNCHER_CLI_COMMANDS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "launcher/cli/flags.h"

namespace muster {

// `muster run` and `muster check`. `invoked_as` is argv[0].
absl::Status Launch(Subcommand subcommand, const std::string& invoked_as,
                    const std::vector<std::string>& arguments);

// The agent that the worker library starts where there is no launcher.
absl::Status ServeAsOwnAgent();

}  // namespace muster

#endif  // LAUNCHER_CLI_COMMANDS_H_
