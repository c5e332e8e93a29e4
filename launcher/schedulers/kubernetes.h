#ifndef LAUNCHER_SCHEDULERS_KUBERNETES_H_
#define LAUNCHER_SCHEDULERS_KUBERNETES_H_

#include "absl/status/status.h"
#include "common/environment.h"
#include "launcher/config/launch_plan.h"

namespace muster {

// In an Indexed Job, a static job of several nodes takes its node rank from the
// pod's index, unless one is given.
absl::Status PlaceByCompletionIndex(const Environment& environment,
                                    LaunchPlan& plan);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_KUBERNETES_H_
