// A pipeline's file. Pure.
#ifndef LAUNCHER_COMMANDS_PIPELINE_DEFINITION_H_
#define LAUNCHER_COMMANDS_PIPELINE_DEFINITION_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "launcher/commands/pipeline/step.h"

namespace muster::pipeline {

inline constexpr size_t kMaxSteps = 1000;

// The steps, in the order in which they run; at least one. An error begins with
// "FILE:LINE: ".
absl::StatusOr<std::vector<Step>> ParsePipeline(absl::string_view bytes,
                                                const std::string& file);

// Refuses a step that wants more than the pipeline's `nodes`.
absl::Status CheckNodes(const std::vector<Step>& steps, int nodes,
                        const std::string& file);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_DEFINITION_H_
