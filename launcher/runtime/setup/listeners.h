// Opens the sockets and the file of events that the user asked for.
#ifndef LAUNCHER_RUNTIME_SETUP_LISTENERS_H_
#define LAUNCHER_RUNTIME_SETUP_LISTENERS_H_

#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "launcher/config/launch_plan.h"
#include "launcher/runtime/telemetry/options.h"

namespace muster {

// `address` is from ParseListenAddress.
absl::StatusOr<UniqueFd> ListenAt(const Given<Endpoint>& address);

absl::StatusOr<TelemetryOptions> OpenTelemetry(const MonitoringPlan& plan);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SETUP_LISTENERS_H_
