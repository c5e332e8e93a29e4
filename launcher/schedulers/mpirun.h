// What a rank can learn of the mpirun that started it. The library cannot ask
// through PMI or PMIx, which serve each rank once: the program may use MPI.
#ifndef LAUNCHER_SCHEDULERS_MPIRUN_H_
#define LAUNCHER_SCHEDULERS_MPIRUN_H_

#include <sys/types.h>

#include "common/bootstrap.h"
#include "common/environment.h"
#include "launcher/config/launch_plan.h"
#include "launcher/schedulers/copies.h"

namespace muster {

// For the own agent of `worker`, under Open MPI or Hydra: supplies the job's
// id, and the master's host and port where the plan has none. It leaves the
// plan as it is if mpirun cannot be found.
void PlaceMpirunTask(const Task& task, pid_t worker,
                     const Environment& environment, LaunchPlan& plan);

// For `muster run` as a rank of Open MPI or Hydra.
FoundCopies FindMpirunCopies(const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_MPIRUN_H_
