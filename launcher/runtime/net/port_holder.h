#ifndef LAUNCHER_RUNTIME_NET_PORT_HOLDER_H_
#define LAUNCHER_RUNTIME_NET_PORT_HOLDER_H_

#include <cstdint>
#include <optional>
#include <string>

namespace muster {

struct PortHolder {
  std::string description;  // "python3 (pid 4711)"
  bool is_muster = false;
};

// The process that listens on a local TCP port, if we are allowed to see it.
// Reads all of /proc.
std::optional<PortHolder> FindPortHolder(uint32_t port);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NET_PORT_HOLDER_H_
