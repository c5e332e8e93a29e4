// The shells' scripts only pass the command line to muster, which answers from
// the tables that its parser uses. So no script can fall behind the program.
#ifndef LAUNCHER_COMMANDS_COMPLETIONS_SCRIPTS_H_
#define LAUNCHER_COMMANDS_COMPLETIONS_SCRIPTS_H_

#include <string>

#include "absl/status/statusor.h"

namespace muster {

absl::StatusOr<std::string> CompletionScript(const std::string& shell);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_COMPLETIONS_SCRIPTS_H_
