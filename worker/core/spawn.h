// Starts a helper program from inside someone else's process.
#ifndef WORKER_CORE_SPAWN_H_
#define WORKER_CORE_SPAWN_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "common/environment.h"

namespace muster::worker {

struct Spawned {
  pid_t pid = -1;  // a child, for the caller to reap
  int error = 0;   // an errno value; there is then no child
};

// Starts `command` in a session of its own, with default signals. A program
// without a slash is found in this process's $PATH. It gets /dev/null as stdin
// and stdout, our stderr, `fd` as `child_fd` (3 or more), and nothing above.
//
// Like a recent posix_spawnp, it copies no memory and runs no atfork handler,
// so it is safe and quick in a process that has threads and maps a GPU. Unlike
// that, it works with glibc 2.17.
Spawned Spawn(std::vector<std::string> command, const Environment& environment,
              int fd, int child_fd);

}  // namespace muster::worker

#endif  // WORKER_CORE_SPAWN_H_
