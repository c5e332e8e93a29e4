// How the parts of earlier results reach a step. Pure.
#ifndef LAUNCHER_COMMANDS_PIPELINE_INPUTS_H_
#define LAUNCHER_COMMANDS_PIPELINE_INPUTS_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "launcher/commands/pipeline/step.h"

namespace muster::pipeline {

// As JSON, by the inputs' names.
using InputValues = std::map<std::string, std::string>;

// "search.best.0.lr"
absl::StatusOr<Input> ParseInputPath(absl::string_view text);
std::string PathText(const Input& input);

// `result` is compact JSON, or empty if the step wrote none. Returns NotFound,
// naming the part that is missing and what there is instead.
absl::StatusOr<std::string> FindInput(const Input& input,
                                      absl::string_view result);

// All of `values` as one JSON object.
std::string InputsJson(const InputValues& values);

// Both replace ${name} by its value, once, and $$ by $. An argument is for
// `muster run`, which will replace $local_rank and leave all else as it is.
absl::StatusOr<std::string> FillArgument(absl::string_view text,
                                         const InputValues& values);
absl::StatusOr<std::string> FillVariable(absl::string_view text,
                                         const InputValues& values);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_INPUTS_H_
