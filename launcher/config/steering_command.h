#ifndef LAUNCHER_CONFIG_STEERING_COMMAND_H_
#define LAUNCHER_CONFIG_STEERING_COMMAND_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "launcher/config/command_line.h"

namespace muster {

// A command that acts on a running job, such as `muster status`, with the
// values of its flags checked.
struct SteeringCommand : ParsedCommand {
  std::vector<uint32_t> ranks;  // ascending; empty for all
  std::optional<size_t> tail;
  absl::Duration answer_time;
  absl::Duration interval;
};

// Returns InvalidArgument, naming the flag.
absl::StatusOr<SteeringCommand> ReadSteeringCommand(
    const ParsedCommand& parsed);

}  // namespace muster

#endif  // LAUNCHER_CONFIG_STEERING_COMMAND_H_
