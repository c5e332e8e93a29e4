// How a process learns its place in a job from its environment.
#ifndef COMMON_BOOTSTRAP_H_
#define COMMON_BOOTSTRAP_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/environment.h"

namespace muster {

// Set by an agent for its workers: the abstract Unix socket on which it listens
// (without the leading NUL), and the ticket by which a worker identifies
// itself.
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

// This process's rank and the job's size, where another launcher started it.
struct Task {
  enum class Starter { kVariables, kOpenMpi, kPmi, kSlurm };

  Starter starter = Starter::kVariables;
  int rank = 0;
  int world_size = 1;
  // The names of the variables that gave the rank and the size.
  std::string rank_variable;
  std::string size_variable;
};

// Takes rank and size from one source: the four variables, else mpirun's, else
// a Slurm step's. Returns nullopt if there is none, and InvalidArgument for a
// partial or bad set.
absl::StatusOr<std::optional<Task>> ReadTask(const Environment& environment);

// Whether a process that has no agent needs one of its own, as opposed to being
// a job of one. Fails as ReadTask does.
absl::StatusOr<bool> HasPeers(const Environment& environment);

// Parses a whole number within [min, max]. `name` is what the user called it.
absl::StatusOr<int> ParseInt(const std::string& name, const std::string& text,
                             int min, int max);

}  // namespace muster

#endif  // COMMON_BOOTSTRAP_H_
