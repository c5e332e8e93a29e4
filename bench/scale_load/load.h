// What every part of the load generator shares.
#ifndef BENCH_SCALE_LOAD_LOAD_H_
#define BENCH_SCALE_LOAD_LOAD_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/security/identity.h"

namespace muster::load {

inline constexpr uint32_t kWorkersPerNode = 8;

struct Options {
  SocketAddress master;
  pid_t master_pid = 0;
  std::optional<Identity> identity;
  bool static_ranks = false;
  uint32_t job_nodes = 0;
  // This process plays the nodes from this number on.
  uint32_t first_node = 0;
  absl::Duration quiet_time;
};

// Each ends the process at once, and leaves its connections to the kernel.
[[noreturn]] void Succeed(const std::string& output);
[[noreturn]] void Fail(const std::string& problem);

}  // namespace muster::load

#endif  // BENCH_SCALE_LOAD_LOAD_H_
