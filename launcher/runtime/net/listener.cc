#include "launcher/runtime/net/listener.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

constexpr int kAcceptsPerTurn = 64;
}  // namespace

size_t MaxIdleConnections() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur / 4;
}

Listener::Listener(Loop& loop, UniqueFd socket,
                   std::function<void(UniqueFd)> on_connection)
    : socket_(std::move(socket)),
      on_connection_(std::move(on_connection)),
      watch_(loop, socket_.get(), [this](FdWatch::Events) { Accept(); }),
      resume_(loop, [this] { watch_.WaitFor({.read = true}); }) {}

void Listener::Accept() {
  for (int i = 0; i < kAcceptsPerTurn; ++i) {
    UniqueFd connection(
        accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (connection.valid()) {
      SendWithoutDelay(connection.get());
      on_connection_(std::move(connection));
    } else if (errno == EAGAIN) {
      return;
    } else if (errno != ECONNABORTED) {
      // Out of descriptors or memory; the listener would stay ready for ever.
      watch_.WaitFor({});
      resume_.Start(absl::Milliseconds(100));
      return;
    }
  }
}

void ProtocolDemux::Dispatch(UniqueFd connection) {
  if (silent_.size() >= MaxIdleConnections()) silent_.erase(silent_.begin());
  const uint64_t number = ++connections_;
  Silent& silent = silent_[number];
  silent.fd = std::move(connection);
  silent.watch = std::make_unique<FdWatch>(
      loop_, silent.fd.get(),
      [this, number](FdWatch::Events) { OnReadable(number); });
}

void ProtocolDemux::OnReadable(uint64_t number) {
  Silent& silent = silent_.at(number);
  char first = 0;
  const ssize_t size = recv(silent.fd.get(), &first, 1, MSG_PEEK);
  if (size < 0 && errno == EAGAIN) return;
  UniqueFd connection = std::move(silent.fd);
  silent_.erase(number);
  if (size == 1) on_identified_(first, std::move(connection));
}

}  // namespace muster
