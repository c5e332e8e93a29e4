#ifndef LAUNCHER_CORE_ENDPOINT_MARK_H_
#define LAUNCHER_CORE_ENDPOINT_MARK_H_

#include <string>
#include <vector>

#include "absl/time/time.h"

namespace muster {

// What the node at the endpoint keeps on disk while its job runs. If its
// command is run again where no other node can reach it, only this tells the
// new master that the job exists.
struct EndpointMark {
  std::string job_id;
  // Where the job may go on, or has copies of its keys. Empty if neither.
  std::vector<std::string> hosts;
  // For how long after the mark was last saved a worker may hold a lease.
  absl::Duration lease;

  bool operator==(const EndpointMark&) const = default;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_ENDPOINT_MARK_H_
