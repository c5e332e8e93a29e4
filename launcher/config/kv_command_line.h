#ifndef LAUNCHER_CONFIG_KV_COMMAND_LINE_H_
#define LAUNCHER_CONFIG_KV_COMMAND_LINE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/config/settings.h"

namespace muster {

struct KvCommandLine {
  std::string operation;
  std::vector<std::string> operands;  // as many as the operation takes
  Settings flags;                     // with "help", nothing else is checked
};

// Only words that start with two dashes are flags, so that -1 is an operand.
absl::StatusOr<KvCommandLine> ParseKvCommandLine(
    const std::vector<std::string>& arguments);

std::string KvHelp();

}  // namespace muster

#endif  // LAUNCHER_CONFIG_KV_COMMAND_LINE_H_
