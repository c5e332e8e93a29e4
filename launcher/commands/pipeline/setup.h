// Everything that one node of a pipeline is told, checked and ready to use.
#ifndef LAUNCHER_COMMANDS_PIPELINE_SETUP_H_
#define LAUNCHER_COMMANDS_PIPELINE_SETUP_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "launcher/commands/pipeline/step.h"
#include "launcher/config/launch_plan.h"
#include "launcher/runtime/node/options.h"

namespace muster::pipeline {

struct Setup {
  LaunchPlan plan;          // each step's plan is derived from it
  std::vector<Step> steps;  // in running order
  std::set<std::string> rerun;

  NodeOptions node;  // of the pipeline's own job
  std::string token;
  // Each step opens the file of events itself. Holding it open here keeps the
  // reader of a pipe from seeing its end between two steps.
  TelemetryOptions telemetry;
};

// Parses the steps, and refuses what would be wrong on any node.
absl::StatusOr<Setup> ReadSetup(const LaunchPlan& plan);

// Fills in the rest. The plan must place this node by now.
absl::Status SetUpNode(Setup& setup);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_SETUP_H_
