#ifndef LAUNCHER_COMMANDS_PIPELINE_STEP_ORDER_H_
#define LAUNCHER_COMMANDS_PIPELINE_STEP_ORDER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "launcher/commands/pipeline/step.h"

namespace muster::pipeline {

// Goes through `steps` again and again, and takes each whose needs are met.
// Refuses an unknown step and a cycle, as ErrorAtLine does. Pure.
absl::StatusOr<std::vector<Step>> InRunningOrder(std::vector<Step> steps);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_STEP_ORDER_H_
