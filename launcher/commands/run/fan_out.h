// Starting all of a job's nodes from one command.
#ifndef LAUNCHER_COMMANDS_RUN_FAN_OUT_H_
#define LAUNCHER_COMMANDS_RUN_FAN_OUT_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/environment.h"
#include "launcher/config/command_line.h"

namespace muster {

// "--name=value", or "--name" for a switch.
std::string FlagAsWord(const std::string& name, const std::string& value);

// The variables that --env names.
absl::StatusOr<Environment> ReadPassedVariables(const CommandLine& line,
                                                const Environment& environment);

// Whether this is a Slurm batch script of several nodes, in which nothing else
// places the job.
bool FansOutThroughSrun(const Invocation& invocation, const Settings& flags,
                        const Environment& environment);

// Becomes an srun of the same command. Returns only if that fails.
absl::Status BecomeSrun(const Invocation& invocation, const CommandLine& line,
                        Environment environment);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_RUN_FAN_OUT_H_
