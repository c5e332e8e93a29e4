#include "launcher/runtime/setup/listeners.h"

#include <fcntl.h>

#include <cerrno>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/setup/security_options.h"

namespace muster {

absl::StatusOr<UniqueFd> ListenAt(const Given<Endpoint>& address) {
  ASSIGN_OR_RETURN(const std::string host,
                   OwnAddress(address->host, address.origin()));
  absl::StatusOr<UniqueFd> listener = Listen(host, address->port.value_or(0));
  if (listener.ok()) return listener;
  return absl::UnavailableError(absl::StrCat(listener.status().message(),
                                             ". Choose another port with ",
                                             address.origin().source, "."));
}

absl::StatusOr<TelemetryOptions> OpenTelemetry(const MonitoringPlan& plan) {
  TelemetryOptions options;
  if (plan.metrics_address) {
    ASSIGN_OR_RETURN(UniqueFd listener, ListenAt(plan.metrics_address));
    options.metrics_listener = std::make_shared<UniqueFd>(std::move(listener));
  }
  if (const Given<std::string>& path = plan.events_file) {
    // Events for these are written through the console. Opening them by name
    // would fail where they are sockets.
    const bool console = *path == "/dev/stdout" || *path == "/dev/stderr";
    // A pipe that nobody reads is refused, and not waited for.
    UniqueFd file(open(console ? "/dev/null" : path->c_str(),
                       O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK,
                       0666));
    if (!file.valid()) {
      return path.origin().Invalid(absl::StrCat(
          "a file that can be written, or a pipe that is being read (",
          ErrorText(errno), ")"));
    }
    options.events_path = *path;
    options.events_file = std::make_shared<UniqueFd>(std::move(file));
  }
  return options;
}

}  // namespace muster
