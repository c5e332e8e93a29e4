// From --hosts to each node's command line, on both ends of ssh.
#ifndef LAUNCHER_COMMANDS_RUN_SSH_FAN_OUT_H_
#define LAUNCHER_COMMANDS_RUN_SSH_FAN_OUT_H_

#include "absl/status/status.h"
#include "common/environment.h"
#include "launcher/config/command_line.h"
#include "proto/front_end.pb.h"

namespace muster {

inline bool FansOutThroughSsh(const Settings& flags) {
  return flags.Has("hosts") || flags.Has("hostfile");
}

// Returns only for bad flags or files. `passed` goes to every node.
absl::Status BecomeFrontEnd(const Invocation& invocation, CommandLine line,
                            Environment passed, Environment environment);

// On a node: sets the job's variables in this process, and returns its line.
CommandLine AcceptRemoteJob(const proto::RemoteJob& job);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_RUN_SSH_FAN_OUT_H_
