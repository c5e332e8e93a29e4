// Makes one node of the copies that share a host, as of a Slurm step's tasks.
#ifndef LAUNCHER_SCHEDULERS_SHARED_HOST_H_
#define LAUNCHER_SCHEDULERS_SHARED_HOST_H_

#include "absl/status/status.h"
#include "launcher/config/launch_plan.h"
#include "launcher/schedulers/copies.h"

namespace muster {

// The first copy gets the CPUs and GPUs of all, and by default a worker for
// each. The others wait for it, and then end the process.
absl::Status MergeCopies(const Copies& copies, LaunchPlan& plan);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SHARED_HOST_H_
