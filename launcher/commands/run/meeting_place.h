#ifndef LAUNCHER_COMMANDS_RUN_MEETING_PLACE_H_
#define LAUNCHER_COMMANDS_RUN_MEETING_PLACE_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "launcher/config/settings.h"
#include "launcher/runtime/node/options.h"

namespace muster {

inline constexpr int kC10dPort = 29400;
inline constexpr int kStaticPort = 29500;

struct Endpoint {
  std::string host;
  std::optional<int> port;
};

absl::StatusOr<Endpoint> ParseEndpoint(const Setting& setting);

// Decides the endpoint, who hosts it, the job's id and this node's rank. The
// job's size must be in `options` already; `conf` is --rdzv-conf.
absl::Status ReadMeetingPlace(const Settings& flags, const Settings& conf,
                              NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_RUN_MEETING_PLACE_H_
