#ifndef LAUNCHER_RUNTIME_NET_PORT_HOLDER_H_
#define LAUNCHER_RUNTIME_NET_PORT_HOLDER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launcher/core/agent/master_link.h"

namespace muster {

struct ListeningSocket {
  std::string address;  // in hex, as /proc/net/tcp has it
  std::string link;     // as in /proc/PID/fd
};

// Those on this TCP port, in this network namespace.
std::vector<ListeningSocket> ListeningSockets(uint32_t port);

// The process that listens on a local TCP port, if we are allowed to see it.
// Reads all of /proc.
std::optional<NetworkActions::PortHolder> FindPortHolder(uint32_t port);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NET_PORT_HOLDER_H_
