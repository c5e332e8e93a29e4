#ifndef LAUNCHER_CONFIG_HELP_H_
#define LAUNCHER_CONFIG_HELP_H_

#include <string>

#include "launcher/config/command_table.h"

namespace muster {

// Both fit 80 columns.
std::string Overview();
std::string Help(const Command& command);

}  // namespace muster

#endif  // LAUNCHER_CONFIG_HELP_H_
