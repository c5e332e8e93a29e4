// How a process learns its place in a job from its environment.
#ifndef COMMON_BOOTSTRAP_H_
#define COMMON_BOOTSTRAP_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/environment.h"

namespace muster {

// Set by an agent for its workers: the abstract Unix socket on which it listens
// (without the leading NUL), and what the worker shows to say who it is.
inline constexpr char kAgentSocketVariable[] = "MUSTER_AGENT_SOCKET";
inline constexpr char kWorkerTicketVariable[] = "MUSTER_WORKER_TICKET";

// A worker without a launcher starts `muster own-agent`, with the other end of
// a socket pair as this descriptor.
inline constexpr char kOwnAgentCommand[] = "own-agent";
inline constexpr int kOwnAgentFd = 3;

inline constexpr int kMaxWorldSize = 1 << 24;

struct Bootstrap {
  std::string master_addr;
  int master_port = 0;
  int world_size = 0;
  int rank = 0;
};

// Whether MASTER_ADDR, MASTER_PORT, WORLD_SIZE and RANK are all set.
bool HasBootstrap(const Environment& environment);

// Reads those four variables; nullopt if none is set. Returns InvalidArgument,
// naming the variable, for a partial set, a non-number or a value out of range.
absl::StatusOr<std::optional<Bootstrap>> ReadBootstrap(
    const Environment& environment);

// Parses a whole number within [min, max]. `name` is what the user called it.
absl::StatusOr<int> ParseInt(const std::string& name, const std::string& text,
                             int min, int max);

}  // namespace muster

#endif  // COMMON_BOOTSTRAP_H_
