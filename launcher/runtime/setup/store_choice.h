#ifndef LAUNCHER_RUNTIME_SETUP_STORE_CHOICE_H_
#define LAUNCHER_RUNTIME_SETUP_STORE_CHOICE_H_

#include <string>

#include "absl/status/status.h"
#include "launcher/config/launch_plan.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Decides who serves PyTorch's store. `python` is the text of the script, if
// the command is one. The endpoint and the framework must be in `options`.
absl::Status ChooseStore(const WorkerPlan& plan, const std::string& python,
                         NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SETUP_STORE_CHOICE_H_
