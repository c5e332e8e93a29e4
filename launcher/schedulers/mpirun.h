// What a rank can learn of the mpirun that started it. It cannot ask through
// PMI or PMIx, which serve each rank once: the program may use MPI itself.
#ifndef LAUNCHER_SCHEDULERS_MPIRUN_H_
#define LAUNCHER_SCHEDULERS_MPIRUN_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "common/bootstrap.h"
#include "common/environment.h"

namespace muster {

struct Mpirun {
  // Where mpirun itself runs; loopback if all ranks are on this machine.
  std::string host;
  // The same for all ranks, and different for each mpirun.
  std::string job_id;
  uint32_t port = 0;
  bool one_machine = false;
};

// Knows Open MPI, and Hydra, which is an ancestor of the process `worker`.
std::optional<Mpirun> FindMpirun(const Task& task, pid_t worker,
                                 const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_MPIRUN_H_
