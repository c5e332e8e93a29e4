// What comes to the metrics port.
#include <optional>

#include "launcher/runtime/telemetry/http_request.h"
#include "tests/fuzz/targets.h"

namespace muster::fuzz {
namespace {

bool Http(const std::string& input) {
  const std::optional<HttpStatus> status = StatusForRequest(input);
  for (size_t cut = 0; cut < input.size(); cut += 1 + input.size() / 16) {
    const auto early = StatusForRequest(input.substr(0, cut));
    Require(!early || early == status,
            "a status does not depend on how the bytes arrive");
  }
  Require(status || StatusForRequest(input + "\n\n") ||
              input.find_first_not_of("\r\n") == std::string::npos,
          "an empty line ends a request");
  Require(status != HttpStatus::kOk ||
              (input.find("GET ") == input.find_first_not_of("\r\n") &&
               input.find(" /metrics") != std::string::npos),
          "only GET /metrics gets the metrics");
  return status && status != HttpStatus::kBadRequest;
}

}  // namespace

Target HttpTarget() {
  return {"http",
          Http,
          {"GET /metrics?x=1 HTTP/1.1\r\nHost: a:9400\r\nA: b\r\n c\r\n\r\n",
           "\r\nPOST http://a/ HTTP/1.0\nContent-Length: 1\n\nx", "GET /\n\n"}};
}

}  // namespace muster::fuzz
