// What torchrun and `muster run` do under `muster exec`.
#ifndef LAUNCHER_COMMANDS_EXEC_EXEC_JOB_H_
#define LAUNCHER_COMMANDS_EXEC_EXEC_JOB_H_

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "launcher/commands/exec/exec_folder.h"
#include "launcher/config/command_line.h"

namespace muster {

struct ExecJob {
  ParsedCommand parsed;  // with the flags of `muster exec`
  std::string invoked_as;
};

// Returns in a child, which is to run the job. This process stays to pass on
// signals, and to tell `muster exec` the exit status.
absl::StatusOr<ExecJob> BecomeExecJob(const ExecFolder& folder,
                                      const std::string& invoked_as,
                                      std::span<const std::string> arguments);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_EXEC_EXEC_JOB_H_
