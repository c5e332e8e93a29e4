#ifndef LAUNCHER_COMMANDS_RUN_TASK_PLACEMENT_H_
#define LAUNCHER_COMMANDS_RUN_TASK_PLACEMENT_H_

#include <sys/types.h>

#include <string>

#include "absl/status/statusor.h"
#include "common/bootstrap.h"
#include "launcher/config/settings.h"

namespace muster {

// Sets the flags that make the own agent of `worker` a node of its task's job.
// Returns a sentence, or nothing, to add if the job should fail to form.
absl::StatusOr<std::string> PlaceTask(const Task& task, pid_t worker,
                                      const Environment& environment,
                                      Settings& flags);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_RUN_TASK_PLACEMENT_H_
