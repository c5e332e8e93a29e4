#ifndef LAUNCHER_COMMANDS_MASTER_COMMAND_H_
#define LAUNCHER_COMMANDS_MASTER_COMMAND_H_

#include "absl/status/status.h"
#include "launcher/config/settings.h"

namespace muster {

// `muster master`. Returns only if it could not start.
absl::Status RunMaster(const Settings& flags);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_MASTER_COMMAND_H_
