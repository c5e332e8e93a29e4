// Everything that one node of a pipeline is told, checked and ready to use.
#ifndef LAUNCHER_COMMANDS_PIPELINE_SETUP_H_
#define LAUNCHER_COMMANDS_PIPELINE_SETUP_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "launcher/commands/pipeline/step.h"
#include "launcher/config/command_line.h"
#include "launcher/runtime/node/options.h"

namespace muster::pipeline {

struct Setup {
  std::string invoked_as;
  std::string file;
  std::vector<Step> steps;  // in running order
  std::set<std::string> rerun;
  std::string state_dir;
  std::string results_file;

  NodeOptions node;  // of the pipeline's own job
  Settings step_flags;
  std::string token;
  // Each step opens its own. This keeps a pipe's reader between them.
  TelemetryOptions telemetry;
};

// Takes the steps from `text`, and refuses what would be wrong on any node.
absl::Status ReadPipeline(const CommandLine& line, const std::string& text,
                          Setup& setup);

// The rest, once `flags` place this node.
absl::Status ReadNode(Settings flags, Setup& setup);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_SETUP_H_
