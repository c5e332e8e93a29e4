#ifndef LAUNCHER_RUNTIME_NODE_RESERVED_PORT_H_
#define LAUNCHER_RUNTIME_NODE_RESERVED_PORT_H_

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace muster {

// A socket that is bound to a free port, and does not listen. While it is open
// the kernel picks that port for nobody else, but a server that asks for it
// with SO_REUSEADDR, as those of the frameworks do, gets it.
absl::StatusOr<UniqueFd> ReservePort();

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_RESERVED_PORT_H_
