// The number of hosts of an mpiexec of MPICH, which is in no variable.
#ifndef LAUNCHER_SCHEDULERS_HYDRA_HOSTS_H_
#define LAUNCHER_SCHEDULERS_HYDRA_HOSTS_H_

#include "absl/strings/string_view.h"

namespace muster {

// Asks through PMI on the socket `pmi_fd`, which serves each rank only once.
// Returns 0 if there is no answer.
int AskHydraForHosts(int pmi_fd, int ranks);

// Counts the hosts of the first `ranks` ranks in a PMI_process_mapping, such as
// "(vector,[(0,2,4),2]x3)". Returns 0 if it has another form.
int HostsInMapping(absl::string_view mapping, int ranks);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_HYDRA_HOSTS_H_
