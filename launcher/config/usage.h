// The flags and help texts of `muster status`, `muster stop` and their like.
#ifndef LAUNCHER_CONFIG_USAGE_H_
#define LAUNCHER_CONFIG_USAGE_H_

#include <cstddef>
#include <string>
#include <vector>

#include "launcher/config/flags.h"

namespace muster::remote_control {

struct Usage {
  std::string name;
  std::string operands;
  size_t min_operands = 0;
  size_t max_operands = 0;
  std::string description;
  std::string examples;
  std::vector<Flag> flags;
};

// Null for any other command.
const Usage* FindUsage(const std::string& command);

std::string HelpOf(const Usage& usage);

}  // namespace muster::remote_control

#endif  // LAUNCHER_CONFIG_USAGE_H_
