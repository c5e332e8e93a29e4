// Runs the short commands through which ssh and schedulers answer questions.
#ifndef LAUNCHER_SCHEDULERS_ASK_ASK_PROGRAMS_H_
#define LAUNCHER_SCHEDULERS_ASK_ASK_PROGRAMS_H_

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/environment.h"

namespace muster {

// Runs all commands at once, and returns the stdout of each. That is empty for
// one that fails, or has not ended within `limit`. The caller must have one
// thread.
std::vector<std::string> AskPrograms(
    const std::vector<std::vector<std::string>>& commands,
    const Environment& environment, absl::Duration limit);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_ASK_ASK_PROGRAMS_H_
