#ifndef LAUNCHER_RUNTIME_NET_LISTENER_H_
#define LAUNCHER_RUNTIME_NET_LISTENER_H_

#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"

namespace muster {

// How many connections that have not yet identified themselves may wait in one
// place. The limit leaves descriptors for the job's own.
size_t MaxIdleConnections();

// Accepts connections, and hands them over non-blocking.
class Listener {
 public:
  Listener(Loop& loop, UniqueFd socket,
           std::function<void(UniqueFd)> on_connection);

  int fd() const { return socket_.get(); }

 private:
  void Accept();

  UniqueFd socket_;
  std::function<void(UniqueFd)> on_connection_;
  FdWatch watch_;
  Timer resume_;
};

// Tells the protocols on a shared port apart by their first byte, which it
// leaves unread. A connection may stay silent, but if too many do, the oldest
// is closed.
class ProtocolDemux {
 public:
  using Handler = std::function<void(char first_byte, UniqueFd)>;

  ProtocolDemux(Loop& loop, Handler on_identified)
      : loop_(loop), on_identified_(std::move(on_identified)) {}

  void Dispatch(UniqueFd connection);

 private:
  struct Silent {
    UniqueFd fd;
    std::unique_ptr<FdWatch> watch;
  };

  void OnReadable(uint64_t number);

  Loop& loop_;
  Handler on_identified_;
  std::map<uint64_t, Silent> silent_;
  uint64_t connections_ = 0;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NET_LISTENER_H_
