#ifndef LAUNCHER_COMMANDS_RUN_STORE_CHOICE_H_
#define LAUNCHER_COMMANDS_RUN_STORE_CHOICE_H_

#include <string>

#include "absl/status/status.h"
#include "launcher/config/command_line.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Reads --store, or else decides who serves PyTorch's store. `python` is the
// text of the script, if the command is one. The meeting place and the
// framework must be in `options`.
absl::Status ChooseStore(const CommandLine& line, const std::string& python,
                         NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_RUN_STORE_CHOICE_H_
