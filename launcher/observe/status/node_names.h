#ifndef LAUNCHER_OBSERVE_STATUS_NODE_NAMES_H_
#define LAUNCHER_OBSERVE_STATUS_NODE_NAMES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/steering.pb.h"

namespace muster::remote_control {

// The nodes that `names` stand for, in the job's order. A name is HOST:PID, or
// a list of hosts, each of which may lack its domain. Returns InvalidArgument
// unless every one fits.
absl::StatusOr<std::vector<const proto::JobView::Node*>> FindNodes(
    const proto::JobView& job, const std::vector<std::string>& names);

}  // namespace muster::remote_control

#endif  // LAUNCHER_OBSERVE_STATUS_NODE_NAMES_H_
