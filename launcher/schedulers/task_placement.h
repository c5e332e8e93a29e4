#ifndef LAUNCHER_SCHEDULERS_TASK_PLACEMENT_H_
#define LAUNCHER_SCHEDULERS_TASK_PLACEMENT_H_

#include <sys/types.h>

#include <string>

#include "absl/status/statusor.h"
#include "common/bootstrap.h"
#include "launcher/config/launch_plan.h"

namespace muster {

// Places the own agent of `worker`, a process that srun, mpirun or the like has
// started as `task`. Returns a sentence to add if the job fails to form; that
// may be empty.
absl::StatusOr<std::string> PlaceTask(const Task& task, pid_t worker,
                                      const Environment& environment,
                                      LaunchPlan& plan);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_TASK_PLACEMENT_H_
