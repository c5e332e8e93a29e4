// The names of steps and inputs. Pure.
#ifndef LAUNCHER_COMMANDS_PIPELINE_NAMES_H_
#define LAUNCHER_COMMANDS_PIPELINE_NAMES_H_

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace muster::pipeline {

// A name must fit into a path, a ${name}, a list with commas and a file's name.
// `kind` is "step" or "input". Errors are those of ErrorAtLine.
absl::Status CheckName(const std::string& kind, const std::string& name,
                       int line);

// A sentence for one who wrote `word` and may have meant one of `known`.
std::string Alternatives(const std::string& word,
                         const std::vector<std::string>& known);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_NAMES_H_
