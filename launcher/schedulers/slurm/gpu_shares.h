// A binding such as --gpu-bind=closest shows several tasks the same GPUs. Each
// task starts a worker for each GPU that it sees, so they must divide them.
#ifndef LAUNCHER_SCHEDULERS_SLURM_GPU_SHARES_H_
#define LAUNCHER_SCHEDULERS_SLURM_GPU_SHARES_H_

#include <string>
#include <vector>

#include "common/environment.h"
#include "launcher/config/launch_plan.h"
#include "launcher/schedulers/slurm/slurm.h"

namespace muster {

// For each task, the positions in its list of the GPUs that it gets. No GPU
// goes to two tasks, unless a task would otherwise have none.
std::vector<std::vector<size_t>> DivideGpus(
    const std::vector<std::vector<std::string>>& seen_by_task);

// Agrees on that with the node's other tasks, narrows CUDA_VISIBLE_DEVICES, and
// returns the number of GPUs that are left. The caller must have one thread.
int TakeShareOfGpus(const SlurmStep& step, const Environment& environment,
                    LaunchPlan& plan);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SLURM_GPU_SHARES_H_
