// `muster pipeline`.
#ifndef LAUNCHER_COMMANDS_PIPELINE_COMMAND_H_
#define LAUNCHER_COMMANDS_PIPELINE_COMMAND_H_

#include "absl/status/status.h"
#include "launcher/config/launch_plan.h"

namespace muster::pipeline {

// Reads the pipeline's file into `plan`, and refuses what would be wrong on any
// node. Prints the steps if it is a dry run.
absl::Status LoadPipeline(LaunchPlan& plan);

// Runs one node of a pipeline, whose plan is complete, and ends the process
// with the pipeline's status. Returns only if the node could not start.
absl::Status RunPipelineNode(const LaunchPlan& plan);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_COMMAND_H_
