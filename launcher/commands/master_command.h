#ifndef LAUNCHER_COMMANDS_MASTER_COMMAND_H_
#define LAUNCHER_COMMANDS_MASTER_COMMAND_H_

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace muster {

// `muster master`. Returns only if it could not begin, or had only to print
// help.
absl::Status RunMaster(const std::vector<std::string>& arguments);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_MASTER_COMMAND_H_
