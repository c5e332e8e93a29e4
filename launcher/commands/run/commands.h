#ifndef LAUNCHER_COMMANDS_RUN_COMMANDS_H_
#define LAUNCHER_COMMANDS_RUN_COMMANDS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "launcher/config/flags.h"

namespace muster {

// `muster run` and `muster check`. `invoked_as` is argv[0]. Returns only if the
// job could not begin, or there was none to begin, as for --help.
absl::Status Launch(Subcommand subcommand, const std::string& invoked_as,
                    const std::vector<std::string>& arguments);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_RUN_COMMANDS_H_
