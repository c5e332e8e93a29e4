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

// Makes one node of the tasks. In the first, it waits for the others, and adds
// their CPUs and CUDA_VISIBLE_DEVICES to its own. Any other task blocks all
// signals, and exits when the first has ended.
//
// Returns InvalidArgument if they have different commands. After any other
// error, the first can go on without the rest.
absl::Status MergeSiblingTasks(const SlurmStep& step,
                               const std::vector<std::string>& command);

// In every task of a node whose tasks all stay agents: gives each of them the
// `line` of each, by local task rank.
absl::StatusOr<std::vector<std::string>> ExchangeWithSiblings(
    const SlurmStep& step, const std::string& line);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SLURM_SIBLING_TASKS_H_
