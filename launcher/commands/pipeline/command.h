#ifndef LAUNCHER_COMMANDS_PIPELINE_COMMAND_H_
#define LAUNCHER_COMMANDS_PIPELINE_COMMAND_H_

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace muster {

// `muster pipeline`. Like Launch, it ends the process itself once it has begun.
absl::Status RunPipeline(const std::string& invoked_as,
                         const std::vector<std::string>& arguments);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_PIPELINE_COMMAND_H_
