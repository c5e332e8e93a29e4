#include "launcher/runtime/tcpstore/store_server.h"

#include <sys/socket.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "launcher/runtime/tcpstore/key_space.h"
#include "launcher/runtime/tcpstore/request_parser.h"

namespace muster {
namespace {

// A connection gets one read and one write per turn of the loop, so a busy one
// cannot starve the rest.
constexpr size_t kReadBytes = size_t{64} << 10;
constexpr size_t kPiecesPerWrite = 256;

bool IsTransient(int error) { return error == EAGAIN || error == EINTR; }

struct Connection : ServedClient {
  template <typename OnReady>
  Connection(UniqueFd socket, Loop& loop, const StoreLimits& limits,
             MemoryBudget& budget, OnReady on_ready)
      : ServedClient(budget),
        fd(std::move(socket)),
        watch(loop, fd.get(),
              [this, on_ready](FdWatch::Events events) {
                on_ready(*this, events);
              }),
        parser(limits, budget),
        backlog_memory(budget, Reservation::kTransitAllowance) {}

  void Write() {
    if (replies.size() == 0) return;
    std::array<iovec, kPiecesPerWrite> pieces;
    msghdr message{};
    message.msg_iov = pieces.data();
    message.msg_iovlen = replies.Peek(pieces);
    // Most replies are one piece, and the kernel has less to copy for send.
    const ssize_t sent = message.msg_iovlen == 1
                             ? send(fd.get(), pieces[0].iov_base,
                                    pieces[0].iov_len, MSG_NOSIGNAL)
                             : sendmsg(fd.get(), &message, MSG_NOSIGNAL);
    if (sent >= 0) {
      replies.Consume(static_cast<size_t>(sent));
    } else if (!IsTransient(errno)) {
      // The peer is gone, but what it sent before must still be applied.
      replies.Consume(replies.size());
    }
  }

  UniqueFd fd;
  FdWatch watch;
  RequestParser parser;
  // Read, but put off until the client has taken its replies.
  std::string backlog;
  Reservation backlog_memory;
  bool at_end_of_input = false;
};

}  // namespace

class StoreServer::Impl {
 public:
  Impl(Loop& loop, StoreLimits limits,
       std::function<void(const std::string&)> warn)
      : loop_(loop),
        limits_(limits),
        warn_(std::move(warn)),
        budget_(limits.max_total_bytes),
        keys_(limits_, budget_) {}

  void Serve(UniqueFd socket) {
    const int fd = socket.get();
    connections_[fd] = std::make_unique<Connection>(
        std::move(socket), loop_, limits_, budget_,
        [this](Connection& connection, FdWatch::Events events) {
          OnReady(connection, events);
        });
  }

 private:
  void OnReady(Connection& connection, FdWatch::Events events) {
    const absl::Status status = Receive(connection, events);
    if (!status.ok()) keys_.Forget(connection);
    // Woken clients are answered first: they have waited longer. One that
    // cannot be written to is closed at its own next event.
    for (ServedClient* client : keys_.TakeWoken()) {
      Flush(*static_cast<Connection*>(client));
    }
    Flush(connection);
    if (!status.ok() && connection.parser.recognized()) Warn(status);
    if (!status.ok() ||
        (connection.at_end_of_input && connection.replies.size() == 0)) {
      connections_.erase(connection.fd.get());
    }
  }

  absl::Status Receive(Connection& connection, FdWatch::Events events) {
    RETURN_IF_ERROR(connection.replies.status());
    if (IsBehind(connection)) return absl::OkStatus();
    if (!connection.backlog.empty()) {
      connection.backlog_memory.Clear();
      return Process(connection, std::exchange(connection.backlog, {}));
    }
    if (!events.read) return absl::OkStatus();
    const ssize_t count =
        recv(connection.fd.get(), buffer_.data(), buffer_.size(), 0);
    if (count > 0) {
      return Process(connection, {buffer_.data(), static_cast<size_t>(count)});
    }
    if (count == 0 || !IsTransient(errno)) {
      connection.at_end_of_input = true;
      keys_.Forget(connection);
    }
    return absl::OkStatus();
  }

  absl::Status Process(Connection& connection, std::string_view input) {
    while (!input.empty()) {
      if (IsBehind(connection)) {
        RETURN_IF_ERROR(connection.backlog_memory.Grow(input.size()));
        connection.backlog = input;
        break;
      }
      ASSIGN_OR_RETURN(const bool complete, connection.parser.Parse(input));
      if (!complete) break;
      StoreRequest request = connection.parser.Take();
      // An old client gives up a wait by sending its next request.
      if (!connection.parser.cancels_waits()) keys_.Forget(connection);
      RETURN_IF_ERROR(keys_.Apply(connection, std::move(request)));
    }
    return absl::OkStatus();
  }

  void Flush(Connection& connection) const {
    connection.Write();
    // Waiting to write is also how a connection asks for another turn.
    connection.watch.WaitFor({
        .read = !connection.at_end_of_input && !IsBehind(connection),
        .write = connection.replies.size() > 0 || !connection.backlog.empty() ||
                 !connection.replies.status().ok(),
    });
  }

  bool IsBehind(const Connection& connection) const {
    return connection.replies.size() > limits_.max_unsent_bytes;
  }

  void Warn(const absl::Status& cause) {
    if (!warned_of_.insert(cause.code()).second) return;
    warn_(absl::StrCat("PyTorch's store closed a connection because ",
                       cause.message(), "."));
  }

  Loop& loop_;
  const StoreLimits limits_;
  std::function<void(const std::string&)> warn_;
  absl::flat_hash_set<absl::StatusCode> warned_of_;
  MemoryBudget budget_;
  KeySpace keys_;
  absl::flat_hash_map<int, std::unique_ptr<Connection>> connections_;
  // One for all connections, so an idle one holds none.
  std::array<char, kReadBytes> buffer_;
};

StoreServer::StoreServer(Loop& loop, StoreLimits limits,
                         std::function<void(const std::string&)> warn)
    : impl_(std::make_unique<Impl>(loop, limits, std::move(warn))) {}

StoreServer::~StoreServer() = default;

void StoreServer::Serve(UniqueFd connection) {
  impl_->Serve(std::move(connection));
}

}  // namespace muster
