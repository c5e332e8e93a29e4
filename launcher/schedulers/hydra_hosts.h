// The number of hosts of an mpiexec of MPICH, which is in no variable.
#ifndef LAUNCHER_SCHEDULERS_HYDRA_HOSTS_H_
#define LAUNCHER_SCHEDULERS_HYDRA_HOSTS_H_

namespace muster {

// Asks through PMI on the socket `pmi_fd`, which serves each rank only once.
// Returns 0 if there is no answer.
int AskHydraForHosts(int pmi_fd, int ranks);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_HYDRA_HOSTS_H_
