// The variables that make an MPI program connect to muster. The MPICH family
// speaks PMI-1 (pmi/), and Open MPI speaks PMIx (pmix/).
#ifndef LAUNCHER_RUNTIME_FRAMEWORKS_MPI_H_
#define LAUNCHER_RUNTIME_FRAMEWORKS_MPI_H_

#include <cstdint>
#include <string>
#include <vector>

#include "common/environment.h"
#include "proto/control.pb.h"

namespace muster {

// Above the descriptors that wrapper scripts use for their own ends.
inline constexpr int kPmiFd = 40;

// The same on all nodes. Libraries derive a job's keys from it, so it differs
// between jobs and generations.
std::string MpiJobName(const proto::Start& start);

// A host's name as libpmix takes it: short, and with no comma.
std::string MpiHostName(const std::string& host);

// Each makes MPI_Init dial `port` on loopback. Neither sets a variable from
// which frameworks conclude that mpirun started them, and a worker's own mpirun
// or srun replaces or outranks them all.
Environment PmiPortVariables(const proto::Start& start, uint32_t local_rank,
                             uint32_t port, const Environment& inherited);
Environment PmixVariables(const proto::Hello& node, const proto::Start& start,
                          uint32_t local_rank, uint32_t port,
                          const std::string& scratch,
                          const Environment& inherited);

// The names of all variables that PmiPortVariables and PmixVariables may set,
// in any generation.
std::vector<std::string> MpiVariableNames(const Environment& inherited);

// Makes MPICH's MPI_Init fail in the template of --preload, whose forks would
// all be rank 0 of 1. Open MPI leaves threads, which rule out forking anyway.
Environment MpiTemplateVariables();

// Whether an inherited variable would lead MPI to whatever started muster.
bool LeadsToOuterMpi(const std::string& name);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_FRAMEWORKS_MPI_H_
