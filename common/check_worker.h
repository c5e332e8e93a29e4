// What `muster check` and its workers agree on.
#ifndef COMMON_CHECK_WORKER_H_
#define COMMON_CHECK_WORKER_H_

namespace muster {

// Tells the workers of `muster check` their node's entry in the list of hosts,
// which may have a user, or be an alias of ssh's.
inline constexpr char kCheckLoginVariable[] = "MUSTER_CHECK_LOGIN";

// The workers' status when they have reported a fault of the cluster, and have
// not failed themselves. muster exits with 1 for it.
inline constexpr int kCheckFoundFault = 3;

}  // namespace muster

#endif  // COMMON_CHECK_WORKER_H_
