// The hosts of --hosts and --hostfile.
#ifndef LAUNCHER_SCHEDULERS_SSH_HOST_FILE_H_
#define LAUNCHER_SCHEDULERS_SSH_HOST_FILE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace muster {

struct RemoteHost {
  bool operator==(const RemoteHost&) const = default;

  std::string login;  // HOST or USER@HOST
  std::optional<int> slots;
};

// Each line is a list such as "a,gpu[1-4]:2", then perhaps "slots=8", then
// perhaps a comment. The slots of a repeated host add up, and a mention without
// any counts as one. Returns InvalidArgument, naming `source` and the line.
absl::StatusOr<std::vector<RemoteHost>> ParseHosts(const std::string& text,
                                                   const std::string& source);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SSH_HOST_FILE_H_
