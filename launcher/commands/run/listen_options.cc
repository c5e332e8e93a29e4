#include "launcher/commands/run/listen_options.h"

#include <fcntl.h>

#include <cerrno>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/commands/run/meeting_place.h"
#include "launcher/commands/run/security_options.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {

absl::StatusOr<UniqueFd> ListenAt(const Setting& address,
                                  std::optional<int> default_port) {
  Setting whole = address;
  if (whole.value.find_first_not_of("0123456789") == std::string::npos) {
    whole.value.insert(0, ":");
  }
  if (whole.value.starts_with(':')) whole.value.insert(0, "0.0.0.0");
  const absl::StatusOr<Endpoint> endpoint = ParseEndpoint(whole);
  if (!endpoint.ok() || (!default_port && endpoint->port.value_or(0) == 0)) {
    return address.Invalid(absl::StrCat("PORT, ", default_port ? "HOST, " : "",
                                        "HOST:PORT or [IPv6]:PORT"));
  }
  ASSIGN_OR_RETURN(const std::string host, OwnAddress(endpoint->host, whole));
  absl::StatusOr<UniqueFd> listener =
      Listen(host, endpoint->port.value_or(default_port.value_or(0)));
  if (listener.ok()) return listener;
  return absl::UnavailableError(absl::StrCat(listener.status().message(),
                                             ". Choose another port with ",
                                             address.source, "."));
}

absl::StatusOr<TelemetryOptions> OpenTelemetry(const Settings& flags) {
  TelemetryOptions options;
  if (const Setting* address = flags.Find("metrics-addr")) {
    ASSIGN_OR_RETURN(UniqueFd listener, ListenAt(*address, std::nullopt));
    options.metrics_listener = std::make_shared<UniqueFd>(std::move(listener));
  }
  if (const Setting* path = flags.Find("events")) {
    // These go the console's way, and a socket could not be opened by name.
    const bool console =
        path->value == "/dev/stdout" || path->value == "/dev/stderr";
    // A pipe that nobody reads is refused, and not waited for.
    UniqueFd file(open(console ? "/dev/null" : path->value.c_str(),
                       O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK,
                       0666));
    if (!file.valid()) {
      return path->Invalid(absl::StrCat(
          "a file that can be written, or a pipe that is being read (",
          ErrorText(errno), ")"));
    }
    options.events_path = path->value;
    options.events_file = std::make_shared<UniqueFd>(std::move(file));
  }
  return options;
}

}  // namespace muster
