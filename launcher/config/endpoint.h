// Addresses as the user writes them, and the ports that muster chooses.
#ifndef LAUNCHER_CONFIG_ENDPOINT_H_
#define LAUNCHER_CONFIG_ENDPOINT_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "launcher/config/settings.h"

namespace muster {

// torchrun's default ports.
inline constexpr int kC10dPort = 29400;
inline constexpr int kStaticPort = 29500;

// A port that every node can compute from a `number` that all know, such as a
// job id. It is below torchrun's defaults and Linux's ephemeral ports.
constexpr int DerivedPort(uint64_t number) {
  return static_cast<int>(20000 + number % 9000);
}

struct Endpoint {
  std::string host;
  std::optional<int> port;
};

// HOST, HOST:PORT or [IPv6]:PORT.
absl::StatusOr<Endpoint> ParseEndpoint(const Setting& setting);

// Also takes PORT or :PORT, for all addresses. The result always has a port.
absl::StatusOr<Endpoint> ParseListenAddress(const Setting& setting,
                                            std::optional<int> default_port);

}  // namespace muster

#endif  // LAUNCHER_CONFIG_ENDPOINT_H_
