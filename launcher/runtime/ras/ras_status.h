// Reads the JSON with which NCCL's RAS service answers STATUS.
#ifndef LAUNCHER_RUNTIME_RAS_RAS_STATUS_H_
#define LAUNCHER_RUNTIME_RAS_RAS_STATUS_H_

#include <sys/types.h>

#include <cstdint>
#include <istream>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

namespace muster {

// A communicator, as one process sees it. A process that has several of its
// ranks counts as the one that is furthest behind.
struct RasGroup {
  // Equal on all nodes: "HASH:HOST_HASH:PID_HASH". NCCL's first hash alone is
  // not unique.
  std::string name;
  uint32_t size = 0;
  // Collectives of all kinds that the process has launched. NCCL does not count
  // those in a CUDA graph.
  uint64_t begun = 0;
  // The lowest `begun` among the ranks that answered.
  uint64_t reached_by_all = 0;
  // The kind in which the process is furthest ahead of that rank, as
  // "all_reduce". Empty if it is not ahead.
  std::string operation;

  bool operator==(const RasGroup&) const = default;
};

// The communicators of the processes that `is_ours` accepts; `host` should be a
// numeric address. Empty for anything but a whole, well-formed answer. Keeps
// nothing for each of the other ranks, so a large job takes little memory.
std::map<pid_t, std::vector<RasGroup>> ReadRasStatus(
    std::istream& json,
    absl::FunctionRef<bool(const std::string& host, pid_t pid)> is_ours);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_RAS_RAS_STATUS_H_
