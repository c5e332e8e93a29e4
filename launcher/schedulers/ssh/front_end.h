// The front end of `muster run --hosts`: starts a node on each host through
// ssh, merges their output and passes signals to them. It is not a node of the
// job.
#ifndef LAUNCHER_SCHEDULERS_SSH_FRONT_END_H_
#define LAUNCHER_SCHEDULERS_SSH_FRONT_END_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/environment.h"
#include "proto/front_end.pb.h"

namespace muster {

struct FrontEndOptions {
  Environment environment;  // for ssh
  std::string program;
  std::string subcommand;
  std::vector<std::string> logins;
  // The job for a host, by its index. `first` is what the first host said.
  std::function<proto::RemoteJob(size_t index,
                                 const proto::FromRemoteNode::Ready& first)>
      job_for;

  // A node's message that starts with this is its final verdict.
  std::string verdict_start;
  size_t min_nodes = 1;
  bool survives_first_host = false;
  bool has_prefixes = false;
  std::vector<int> stop_signals;
  absl::Duration connect_timeout;
  absl::Duration grace;
  // After this much silence, each end takes the connection for lost.
  absl::Duration silence_limit;
};

// Ends the process with the job's status. The caller must have one thread.
[[noreturn]] void RunFrontEnd(const FrontEndOptions& options);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SSH_FRONT_END_H_
