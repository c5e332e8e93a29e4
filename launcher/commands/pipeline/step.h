#ifndef LAUNCHER_COMMANDS_PIPELINE_STEP_H_
#define LAUNCHER_COMMANDS_PIPELINE_STEP_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/config/launch_plan.h"

namespace muster::pipeline {

// A part of an earlier step's result.
struct Input {
  std::string step;
  std::vector<std::string> path;  // keys and indices
  int line = 0;
};

// A step as its file defines it.
struct Step {
  std::string name;
  int line = 0;
  bool is_module = false;
  // All but the first word, and the variables' values, may have placeholders.
  std::vector<std::string> run;
  std::map<std::string, std::string> env;
  std::map<std::string, Input> inputs;
  std::map<std::string, int> depends;  // with their lines
  // These three replace the pipeline's flags of the same names.
  Given<WorkerCount> workers;
  std::optional<int> max_restarts;
  Given<std::string> framework;
  // The same three as written, by flag name: for --dry-run, and for the digest
  // by which a state folder recognises the step.
  std::map<std::string, std::string> written;
  std::optional<int> nodes;
  int nodes_line = 0;
};

// The steps that must have succeeded first, each with a line that names it.
inline std::map<std::string, int> Needs(const Step& step) {
  std::map<std::string, int> needs = step.depends;
  for (const auto& [name, input] : step.inputs) {
    needs.emplace(input.step, input.line);
  }
  return needs;
}

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_STEP_H_
