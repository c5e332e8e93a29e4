// A command line of `muster status` or its like, parsed and checked.
#ifndef LAUNCHER_CONFIG_ORDER_H_
#define LAUNCHER_CONFIG_ORDER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "launcher/config/command_line.h"
#include "launcher/config/usage.h"

namespace muster::remote_control {

struct Order {
  Settings flags;  // with "help", nothing else is checked
  std::vector<std::string> operands;
  std::vector<uint32_t> ranks;  // ascending; empty for all
  std::optional<size_t> tail;
  absl::Duration answer_time;
  absl::Duration interval;
};

// Returns InvalidArgument, with a suggestion where there is one.
absl::StatusOr<Order> ParseOrder(const Usage& usage,
                                 const std::vector<std::string>& arguments);

// "USR1", "sigusr1", "-USR1" or "10".
absl::StatusOr<int> ParseSignal(const std::string& word);

}  // namespace muster::remote_control

#endif  // LAUNCHER_CONFIG_ORDER_H_
