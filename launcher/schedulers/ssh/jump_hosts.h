// Which hosts ssh reaches through the same jump host.
#ifndef LAUNCHER_SCHEDULERS_SSH_JUMP_HOSTS_H_
#define LAUNCHER_SCHEDULERS_SSH_JUMP_HOSTS_H_

#include <cstddef>
#include <string>
#include <vector>

#include "common/environment.h"

namespace muster {

// By default, sshd begins to drop connections when 10 have not yet logged in.
// This leaves some of those to other users.
inline constexpr size_t kLoginsPerJumpHost = 8;

// For each login, its first jump host or its ProxyCommand, as ssh itself tells.
// Empty if it has none, or if there are too few logins for that to matter. The
// caller must have one thread.
std::vector<std::string> JumpHostsOf(const std::vector<std::string>& logins,
                                     const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SSH_JUMP_HOSTS_H_
