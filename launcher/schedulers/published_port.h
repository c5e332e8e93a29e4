// Where PyTorch needs MASTER_PORT for its store, the master takes a free port,
// and a key in a store at MASTER_PORT tells the other ranks which.
#ifndef LAUNCHER_SCHEDULERS_PUBLISHED_PORT_H_
#define LAUNCHER_SCHEDULERS_PUBLISHED_PORT_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/bootstrap.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/net/listener.h"
#include "launcher/runtime/tcpstore/store_client.h"
#include "launcher/runtime/tcpstore/store_server.h"

namespace muster {

// Rank 0's side. Destroy it once the job has formed or failed: torchrun keeps
// its store across restarts, and a process may initialize again.
class PublishedPort {
 public:
  // Uses the store that is there. If there is none, serves one for as long as
  // it lives, and then leaves the port to PyTorch.
  static absl::StatusOr<std::unique_ptr<PublishedPort>> Publish(
      Loop& loop, const Bootstrap& bootstrap);

  PublishedPort(const PublishedPort&) = delete;
  PublishedPort& operator=(const PublishedPort&) = delete;
  ~PublishedPort();

  // The port on which the master is to listen.
  uint32_t port() const { return port_; }

 private:
  explicit PublishedPort(uint32_t port) : port_(port) {}

  void Serve(Loop& loop, UniqueFd socket);

  const uint32_t port_;
  std::optional<StoreClient> foreign_store_;
  std::optional<StoreServer> own_store_;
  std::optional<Listener> listener_;
};

// The other ranks' side. Blocks until the key names a port that is listened on,
// and returns that. Gives up after `timeout`, or when the socket `worker`
// closes.
absl::StatusOr<uint32_t> ReadPublishedPort(const Bootstrap& bootstrap,
                                           absl::Duration timeout, int worker);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_PUBLISHED_PORT_H_
