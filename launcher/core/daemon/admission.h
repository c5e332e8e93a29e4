// The rules under which a standing master runs a job, from those that its first
// node brings.
#ifndef LAUNCHER_CORE_DAEMON_ADMISSION_H_
#define LAUNCHER_CORE_DAEMON_ADMISSION_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "proto/control.pb.h"

namespace muster {

// The error is for that node's user.
absl::StatusOr<proto::JobRules> RulesToRunBy(proto::JobRules asked,
                                             size_t most_key_bytes);

}  // namespace muster

#endif  // LAUNCHER_CORE_DAEMON_ADMISSION_H_
