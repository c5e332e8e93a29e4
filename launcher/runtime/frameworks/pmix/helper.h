// The process that runs libpmix's server for one MPI job on one node. The agent
// starts it when the ranks have dialled, so a job without MPI never loads the
// library, and one with it gets the very libpmix that it has loaded itself.
#ifndef LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_HELPER_H_
#define LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_HELPER_H_

namespace muster {

inline constexpr char kPmixHelperCommand[] = "pmix-helper";

// Speaks proto/pmix.proto on its stdout, until the agent has closed that
// and no client is left.
[[noreturn]] void RunPmixHelper();

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_HELPER_H_
