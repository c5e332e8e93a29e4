// As much of HTTP/1 as the metrics port needs. Pure.
#ifndef LAUNCHER_RUNTIME_TELEMETRY_HTTP_REQUEST_H_
#define LAUNCHER_RUNTIME_TELEMETRY_HTTP_REQUEST_H_

#include <cstddef>
#include <optional>

#include "absl/strings/string_view.h"

namespace muster {

// The request line and the headers, with the empty line that ends them.
inline constexpr size_t kMaxHttpHeadBytes = 80 << 10;

enum class HttpStatus {
  kOk = 200,  // GET /metrics, with any query
  kBadRequest = 400,
  kNotFound = 404,
  kNotImplemented = 501,
};

// `received` is all that a connection has sent. Returns nullopt if it takes
// more to tell, which it never does past kMaxHttpHeadBytes. Further bytes
// change no status. Headers are checked for their form, and not interpreted.
std::optional<HttpStatus> StatusForRequest(absl::string_view received);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_TELEMETRY_HTTP_REQUEST_H_
