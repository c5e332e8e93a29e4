#ifndef LAUNCHER_RUNTIME_TELEMETRY_OPTIONS_H_
#define LAUNCHER_RUNTIME_TELEMETRY_OPTIONS_H_

#include <memory>
#include <string>

#include "common/unique_fd.h"

namespace muster {

// Opened before the job begins, so that a mistake starts nothing. Each
// descriptor is null unless it was asked for.
struct TelemetryOptions {
  std::string events_path;
  std::shared_ptr<UniqueFd> events_file;
  std::shared_ptr<UniqueFd> metrics_listener;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_TELEMETRY_OPTIONS_H_
