#ifndef LAUNCHER_RUNTIME_RAS_RAS_ADDRESS_H_
#define LAUNCHER_RUNTIME_RAS_RAS_ADDRESS_H_

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "common/environment.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {

// Where `pids` listen for clients of RAS, going by NCCL_RAS_ADDR or its
// default. Nullopt if they do not, or if a connection might reach another
// process: NCCL shares the port among all of a user's processes, whatever their
// job. Dials nothing, and resolves no name.
std::optional<SocketAddress> FindRasAddress(const std::vector<pid_t>& pids,
                                            const Environment& environment);

// Nullopt unless `host` is a numeric address without a scope.
std::optional<SocketAddress> NumericAddress(const std::string& host);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_RAS_RAS_ADDRESS_H_
