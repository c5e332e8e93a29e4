#ifndef LAUNCHER_COMMANDS_RUN_FRAMEWORK_CHOICE_H_
#define LAUNCHER_COMMANDS_RUN_FRAMEWORK_CHOICE_H_

#include "absl/status/status.h"
#include "launcher/config/command_line.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Reads --framework. Without it the job is one of torch, whose workers are
// also served MPI if they ask for it.
absl::Status ChooseFramework(const CommandLine& line,
                             const Invocation& invocation,
                             NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_RUN_FRAMEWORK_CHOICE_H_
