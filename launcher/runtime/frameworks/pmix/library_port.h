#ifndef LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_LIBRARY_PORT_H_
#define LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_LIBRARY_PORT_H_

#include <netinet/in.h>

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace muster {

// The loopback port on which libpmix listens in this process.
class LibraryPort {
 public:
  // Blocks all connections to the port except `clients` calls of Connect, since
  // libpmix believes what a client says of its user. Call it before the job is
  // registered.
  static absl::StatusOr<LibraryPort> Restrict(size_t clients);

  // Send on it at once: the library does nothing else until it has a greeting.
  absl::StatusOr<UniqueFd> Connect();

 private:
  LibraryPort() = default;

  sockaddr_in address_{};
  std::vector<UniqueFd> sockets_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_LIBRARY_PORT_H_
