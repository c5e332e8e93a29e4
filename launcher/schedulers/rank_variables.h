#ifndef LAUNCHER_SCHEDULERS_RANK_VARIABLES_H_
#define LAUNCHER_SCHEDULERS_RANK_VARIABLES_H_

#include "absl/status/status.h"
#include "common/environment.h"
#include "launcher/config/launch_plan.h"

namespace muster {

// Makes this node RANK of WORLD_SIZE nodes, with the master at MASTER_ADDR and
// MASTER_PORT. Operators such as Kubeflow's set these for each pod.
absl::Status PlaceByRankVariables(const Environment& environment,
                                  LaunchPlan& plan);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_RANK_VARIABLES_H_
