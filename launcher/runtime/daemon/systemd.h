// What a service and systemd say to each other. Without systemd, all of it does
// nothing.
#ifndef LAUNCHER_RUNTIME_DAEMON_SYSTEMD_H_
#define LAUNCHER_RUNTIME_DAEMON_SYSTEMD_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/environment.h"
#include "common/unique_fd.h"

namespace muster {

// Sends assignments such as "READY=1".
void NotifySystemd(const Environment& environment, const std::string& state);

// How often to send "WATCHDOG=1"; infinite if there is no watchdog.
absl::Duration WatchdogInterval(const Environment& environment);

// The listener of socket activation, or an invalid descriptor.
absl::StatusOr<UniqueFd> ActivatedSocket(const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_DAEMON_SYSTEMD_H_
