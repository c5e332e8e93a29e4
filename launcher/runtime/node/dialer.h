// Which process is at the other end of a TCP connection within this machine.
#ifndef LAUNCHER_RUNTIME_NODE_DIALER_H_
#define LAUNCHER_RUNTIME_NODE_DIALER_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/environment.h"

namespace muster {

// The inode of the other end, if that is open and our own user's.
std::optional<uint64_t> OwnUsersEnd(int socket);

struct Dialer {
  pid_t pid = 0;  // 0 if it was not found
  std::set<pid_t> ancestors;
  std::vector<std::string> mapped_files;
  Environment environment;
};

// Looks among `worker` and its descendants for the holder of that inode. Reads
// much of /proc, so keep it off the loop.
Dialer FindDialer(pid_t worker, uint64_t inode);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_DIALER_H_
