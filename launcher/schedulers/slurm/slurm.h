// What Slurm's variables say about a step and a batch job.
#ifndef LAUNCHER_SCHEDULERS_SLURM_SLURM_H_
#define LAUNCHER_SCHEDULERS_SLURM_SLURM_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/environment.h"

namespace muster {

struct SlurmStep {
  // "123.0", and "123.0.r1" after a requeue.
  std::string id;
  // Differs between steps that are likely to share a node.
  int port = 0;
  std::string first_node;               // as Slurm calls it
  std::optional<std::string> location;  // the switches above this node
  int nodes = 0;
  int node_rank = 0;
  int tasks = 0;
  int task_rank = 0;
  int tasks_here = 0;
  int local_task_rank = 0;
  bool is_heterogeneous = false;
  int gpus = 0;  // that this task may use
  // Whether a task may be kept from the GPUs of its node's other tasks.
  bool gpus_are_bound = false;
  // Whether several tasks may be bound to the same GPU, as by
  // --gpu-bind=closest.
  bool gpus_may_overlap = false;
};

// Returns InvalidArgument, naming the variable, for one that is bad or missing.
absl::StatusOr<SlurmStep> ReadSlurmStep(const Environment& environment);

// Whether the step's task or the batch script, which is this process or an
// ancestor, had that variable when it began.
bool SlurmTaskBeganWith(const Environment& environment, const std::string& name,
                        const std::string& value);

// Whether this process's parent is the step's task or the batch script, and a
// shell that SIGTERM ends. Slurm then kills all that is left, with no grace.
bool SlurmTaskWouldEndFirst(const Environment& environment);

// The number of nodes of the batch job whose script runs this process, or 0.
int NodesOfBatchJob(const Environment& environment);

// The words before a command that make it a step on all of the job's nodes.
std::vector<std::string> SrunCommand(const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SLURM_SLURM_H_
