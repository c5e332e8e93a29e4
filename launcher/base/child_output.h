#ifndef LAUNCHER_BASE_CHILD_OUTPUT_H_
#define LAUNCHER_BASE_CHILD_OUTPUT_H_

#include <string>

#include "absl/functional/function_ref.h"

namespace muster {

// Runs `work` in a forked child, so that the threads and devices that it opens
// end with that. Returns its result, or nothing if the child fails.
std::string OutputOfChild(absl::FunctionRef<std::string()> work);

}  // namespace muster

#endif  // LAUNCHER_BASE_CHILD_OUTPUT_H_
