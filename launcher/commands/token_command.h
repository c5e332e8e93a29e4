#ifndef LAUNCHER_COMMANDS_TOKEN_COMMAND_H_
#define LAUNCHER_COMMANDS_TOKEN_COMMAND_H_

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace muster {

// `muster token [FILE]`.
absl::Status MakeToken(const std::vector<std::string>& operands);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_TOKEN_COMMAND_H_
