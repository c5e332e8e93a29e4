#ifndef LAUNCHER_RUNTIME_PROCESS_SPAWN_H_
#define LAUNCHER_RUNTIME_PROCESS_SPAWN_H_

#include <sys/resource.h>
#include <sys/types.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "common/environment.h"

namespace muster {

struct SpawnOptions {
  std::vector<std::string> arguments;  // the first is looked up in PATH
  Environment environment;
  std::array<int, 3> standard_fds = {0, 1, 2};
  // If above 0, the process has `socket` as this descriptor.
  int socket_fd = 0;
  int socket = -1;
  std::vector<uint32_t> cpus;  // empty: inherit
  rlimit open_files{};
};

struct Spawned {
  pid_t pid = 0;
  int error = 0;  // an errno value; then there is no process
};

// Starts a process in a session of its own, with no signal blocked. It is
// killed if the caller dies, and the caller's descendants may trace it.
// The caller must have one thread and no signal handlers.
Spawned Spawn(const SpawnOptions& options);

// Raises the soft limit on open files to the hard one. Returns the old limits.
rlimit RaiseOpenFileLimit();

// Closes all descriptors above 2, except `keep`.
void CloseInheritedDescriptors(int keep);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_PROCESS_SPAWN_H_
