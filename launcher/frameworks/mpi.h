// MPI: the MPICH family is served PMI-1 (pmi/), and Open MPI is refused.
#ifndef LAUNCHER_FRAMEWORKS_MPI_H_
#define LAUNCHER_FRAMEWORKS_MPI_H_

#include <string>

#include "proto/verdict.pb.h"

namespace muster {

// Above the descriptors that wrapper scripts use for their own ends.
inline constexpr int kPmiFd = 40;

// Follows the name of a program.
inline constexpr char kOpenMpiRefusal[] =
    "uses Open MPI, which needs a PMIx server. muster has none, so each "
    "worker would be a job of one. Start it with mpirun or srun, or build it "
    "with MPICH. If jobs of one are what you want, give --framework torch.";

// Adds the PMI server's `remark`, if any, to a worker's last words. If those
// show that Open MPI was kept from starting, says that instead.
void ExplainMpiFailure(const std::string& remark, proto::Failure& failure);

}  // namespace muster

#endif  // LAUNCHER_FRAMEWORKS_MPI_H_
