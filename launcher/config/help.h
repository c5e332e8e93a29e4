#ifndef LAUNCHER_CONFIG_HELP_H_
#define LAUNCHER_CONFIG_HELP_H_

#include <string>

#include "launcher/config/flags.h"

namespace muster {

// Both fit 80 columns.
std::string Overview();
std::string Help(Subcommand subcommand);

}  // namespace muster

#endif  // LAUNCHER_CONFIG_HELP_H_
