#ifndef LAUNCHER_CLI_MEETING_PLACE_H_
#define LAUNCHER_CLI_MEETING_PLACE_H_

#include "absl/status/status.h"
#include "launcher/cli/command_line.h"
#include "launcher/node/options.h"

namespace muster {

// Decides the endpoint, who hosts it, the job's id and this node's rank. The
// job's size must be in `options` already; `conf` is --rdzv-conf.
absl::Status ReadMeetingPlace(const Settings& flags, const Settings& conf,
                              NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_CLI_MEETING_PLACE_H_
