// Asks NCCL's RAS service how far each worker has come, whatever its framework.
#ifndef LAUNCHER_RUNTIME_RAS_RAS_CLIENT_H_
#define LAUNCHER_RUNTIME_RAS_RAS_CLIENT_H_

#include <sys/types.h>

#include <map>
#include <vector>

#include "absl/time/time.h"
#include "common/environment.h"
#include "launcher/runtime/ras/ras_status.h"

namespace muster {

// The communicators of those of `pids` that the service lists on this host.
// Blocks for at most `limit`. Where ranks are silent, NCCL waits for a quarter
// of that, at least a second, and may take 5 seconds more.
//
// `pids` must be all of the job's processes here that use NCCL, since each
// listens on the service's port, and it is dialled only if no other process
// does. Empty then, if there is no service, if that is too old for JSON (before
// NCCL 2.28.7), or if its answer is late, malformed or above 128 MiB.
std::map<pid_t, std::vector<RasGroup>> AskRas(const std::vector<pid_t>& pids,
                                              const Environment& environment,
                                              absl::Duration limit);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_RAS_RAS_CLIENT_H_
