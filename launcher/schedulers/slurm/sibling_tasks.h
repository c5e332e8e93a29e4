// Where a step has several tasks on a node, the first is the node's agent, and
// the others lend it their CPUs. They stay until it ends, since a site may have
// srun kill a step soon after any task has exited.
#ifndef LAUNCHER_SCHEDULERS_SLURM_SIBLING_TASKS_H_
#define LAUNCHER_SCHEDULERS_SLURM_SIBLING_TASKS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "launcher/schedulers/slurm/slurm.h"

namespace muster {

// In the first task: waits for the others, and adds their CPUs to its own. They
// are let go when this process ends. On an error, it can go on without them.
absl::Status GatherSiblingTasks(const SlurmStep& step);

// In any other task: returns when the first has ended, and blocks all signals
// until then.
absl::Status WaitForFirstTask(const SlurmStep& step);

// In every task of a node whose tasks all stay agents: gives each of them the
// `line` of each, by local task rank.
absl::StatusOr<std::vector<std::string>> ExchangeWithSiblings(
    const SlurmStep& step, const std::string& line);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SLURM_SIBLING_TASKS_H_
