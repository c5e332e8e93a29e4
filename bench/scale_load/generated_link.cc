#include "bench/scale_load/generated_link.h"

#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "launcher/base/files.h"

namespace muster::load {

GeneratedLink::GeneratedLink(
    Loop& loop, const Options& options, AgentDriver& agent,
    std::function<void(const proto::MasterMessage&)> on_message)
    : loop_(loop),
      options_(options),
      agent_(agent),
      on_message_(std::move(on_message)),
      dial_timer_(loop, [this] { OnDialed(ETIMEDOUT); }) {}

void GeneratedLink::Dial(const proto::Address& /*address*/,
                         absl::Duration timeout) {
  ++dials_;
  dialing_ =
      UniqueFd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!dialing_.valid()) {
    Fail("cannot open a socket for each node: " + ErrorText(errno) +
         ". Raise the hard limit on open files.");
  }
  const SocketAddress& master = options_.master;
  if (connect(dialing_.get(),
              reinterpret_cast<const sockaddr*>(&master.storage),
              master.length) != 0 &&
      errno != EINPROGRESS) {
    return loop_.Post([this, error = errno] { OnDialed(error); });
  }
  dial_timer_.Start(timeout);
  dial_watch_.emplace(loop_, dialing_.get(), [this](FdWatch::Events) {
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(dialing_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    OnDialed(error);
  });
  dial_watch_->WaitFor({.write = true});
}

void GeneratedLink::OnDialed(int error) {
  dial_timer_.Cancel();
  dial_watch_.reset();
  UniqueFd connection = std::move(dialing_);
  if (error != 0) {
    return agent_->OnDialFailed(
        {.reason = ErrorText(error), .refused = error == ECONNREFUSED},
        MonotonicNow());
  }
  SendWithoutDelay(connection.get());
  stream_ = OpenGrpcStream(loop_, std::move(connection), options_.identity);
  stream_->Start({.on_message =
                      [this](const proto::MasterMessage& message) {
                        on_message_(message);
                        agent_->OnMessage(message, MonotonicNow());
                      },
                  .on_closed = [this] { agent_->OnClosed(MonotonicNow()); }});
  agent_->OnConnected(
      {.own_address = "127.0.0.1", .dialed_address = "127.0.0.1"},
      MonotonicNow());
}

void GeneratedLink::Send(const proto::AgentMessage& message) {
  if (stream_) stream_->Send(message);
}

}  // namespace muster::load
