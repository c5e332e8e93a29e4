// The commands that act on a running job. RunSteeringCommand turns the codes of
// their errors into exit statuses.
#ifndef LAUNCHER_COMMANDS_STEERING_JOB_COMMANDS_H_
#define LAUNCHER_COMMANDS_STEERING_JOB_COMMANDS_H_

#include "absl/status/status.h"
#include "launcher/commands/steering/connection.h"
#include "launcher/commands/steering/search.h"
#include "launcher/config/steering_command.h"
#include "launcher/observe/status/found_jobs.h"

namespace muster::remote_control {

// A command that goes on for long gives up on a master that has been silent for
// this long, or for --timeout. A standing master's restart takes less.
inline constexpr absl::Duration kLongestSilence = absl::Minutes(1);

absl::Status ShowJobs(Loop& loop, const Search& search, FoundJobs found,
                      const SteeringCommand& command);

// Each takes a view that has just come through the connection.
absl::Status ShowStatus(Connection& connection, const proto::JobView& job,
                        const SteeringCommand& command);
absl::Status ShowLogs(Connection& connection, const proto::JobView& job,
                      const SteeringCommand& command);
absl::Status ShowStacks(Connection& connection, const proto::JobView& job,
                        const SteeringCommand& command);
absl::Status SignalRanks(Connection& connection, const proto::JobView& job,
                         const SteeringCommand& command);
absl::Status RestartJob(Connection& connection, const proto::JobView& job,
                        const SteeringCommand& command);
absl::Status DrainNodes(Connection& connection, const proto::JobView& job,
                        const SteeringCommand& command);
absl::Status StopJob(Connection& connection, const proto::JobView& job,
                     const SteeringCommand& command);

}  // namespace muster::remote_control

#endif  // LAUNCHER_COMMANDS_STEERING_JOB_COMMANDS_H_
