#ifndef LAUNCHER_RUNTIME_DAEMON_DAEMON_H_
#define LAUNCHER_RUNTIME_DAEMON_DAEMON_H_

#include <cstddef>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "common/environment.h"
#include "common/unique_fd.h"
#include "launcher/runtime/security/identity.h"
#include "launcher/runtime/telemetry/options.h"

namespace muster {

struct DaemonOptions {
  Environment environment;
  UniqueFd listener;
  std::string state_folder;
  std::optional<Identity> identity;
  size_t key_quota = 0;
  TelemetryOptions telemetry;
};

// Runs a standing master until a signal ends the process. Returns only if it
// could not begin.
absl::Status RunDaemon(DaemonOptions options);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_DAEMON_DAEMON_H_
