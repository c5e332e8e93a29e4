#include "launcher/config/endpoint.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace muster {

absl::StatusOr<Endpoint> ParseEndpoint(const Setting& setting) {
  const std::string text(absl::StripAsciiWhitespace(setting.value));
  const bool bracketed = text.starts_with('[');
  const size_t host_end = bracketed ? text.find(']') : text.find(':');
  Endpoint endpoint{bracketed ? text.substr(1, host_end - 1)
                              : text.substr(0, host_end)};
  const std::string rest = host_end == std::string::npos
                               ? ""
                               : text.substr(host_end + (bracketed ? 1 : 0));
  int port = 0;
  const bool has_port = rest.starts_with(':') &&
                        absl::SimpleAtoi(rest.substr(1), &port) && port >= 0 &&
                        port <= 65535;
  if (endpoint.host.empty() || (bracketed && host_end == std::string::npos) ||
      endpoint.host.find_first_of(" /,") != std::string::npos ||
      (!rest.empty() && !has_port)) {
    return setting.Invalid("HOST, HOST:PORT or [IPv6]:PORT");
  }
  if (has_port) endpoint.port = port;
  return endpoint;
}

absl::StatusOr<Endpoint> ParseListenAddress(const Setting& setting,
                                            std::optional<int> default_port) {
  Setting whole = setting;
  if (whole.value.find_first_not_of("0123456789") == std::string::npos) {
    whole.value.insert(0, ":");
  }
  if (whole.value.starts_with(':')) whole.value.insert(0, "0.0.0.0");
  absl::StatusOr<Endpoint> endpoint = ParseEndpoint(whole);
  if (!endpoint.ok() || (!default_port && endpoint->port.value_or(0) == 0)) {
    return setting.Invalid(absl::StrCat("PORT, ", default_port ? "HOST, " : "",
                                        "HOST:PORT or [IPv6]:PORT"));
  }
  if (!endpoint->port) endpoint->port = default_port;
  return endpoint;
}

}  // namespace muster
