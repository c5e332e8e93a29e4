// The two ways for a worker to get a socket to its agent.
#ifndef WORKER_CORE_AGENT_SOCKET_H_
#define WORKER_CORE_AGENT_SOCKET_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/environment.h"
#include "common/unique_fd.h"
#include "worker/core/deadline.h"

namespace muster::worker {

// Connects to the abstract socket of the agent that started this process.
absl::StatusOr<UniqueFd> ConnectToAgent(const std::string& name,
                                        const Deadline& deadline);

// Starts `muster own-agent`, with this environment. The binary
// is $MUSTER_BINARY, else ../bin/muster from this library, else found in $PATH.
// The agent is no child of this process, and ends when the socket closes.
absl::StatusOr<UniqueFd> StartOwnAgent(const Environment& environment);

}  // namespace muster::worker

#endif  // WORKER_CORE_AGENT_SOCKET_H_
