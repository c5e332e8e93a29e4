#ifndef LAUNCHER_RUNTIME_TCPSTORE_STORE_SERVER_H_
#define LAUNCHER_RUNTIME_TCPSTORE_STORE_SERVER_H_

#include <functional>
#include <memory>
#include <string>

#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/tcpstore/store_limits.h"

namespace muster {

// One key space, served to PyTorch's TCPStore clients (1.13 and later).
// Destroying it closes every connection and drops every key.
class StoreServer {
 public:
  // The protocol can refuse a request only by closing the connection. `warn`
  // then gets a sentence with the cause and the remedy, once for each kind of
  // cause, and must not destroy the server. Connections from other programs are
  // closed without a word.
  StoreServer(Loop& loop, StoreLimits limits,
              std::function<void(const std::string&)> warn);
  StoreServer(const StoreServer&) = delete;
  StoreServer& operator=(const StoreServer&) = delete;
  ~StoreServer();

  // Takes over a stream socket from which nothing has been read. It may stay
  // silent for ever, as one of each PyTorch 1.13 client's two does.
  void Serve(UniqueFd connection);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_TCPSTORE_STORE_SERVER_H_
