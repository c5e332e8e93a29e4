// From flags to what a process listens on, and its file of events.
#ifndef LAUNCHER_COMMANDS_RUN_LISTEN_OPTIONS_H_
#define LAUNCHER_COMMANDS_RUN_LISTEN_OPTIONS_H_

#include <optional>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "launcher/config/settings.h"
#include "launcher/runtime/telemetry/options.h"

namespace muster {

// `address` is PORT, HOST, HOST:PORT or [IPv6]:PORT; no host means all.
absl::StatusOr<UniqueFd> ListenAt(const Setting& address,
                                  std::optional<int> default_port);

absl::StatusOr<TelemetryOptions> OpenTelemetry(const Settings& flags);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_RUN_LISTEN_OPTIONS_H_
