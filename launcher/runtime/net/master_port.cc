#include "launcher/runtime/net/master_port.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/core/job_rules.h"
#include "launcher/runtime/net/secret_check.h"

namespace muster {
namespace {

constexpr char kHttp2FirstByte = 'P';
constexpr char kTlsFirstByte = 0x16;

constexpr size_t kMaxStreams = 65536;
constexpr absl::Duration kFirstMessageTimeout = absl::Seconds(10);

}  // namespace

MasterPort::MasterPort(Loop& loop, UniqueFd listener,
                       std::optional<Identity> identity, Handlers handlers)
    : loop_(loop),
      identity_(std::move(identity)),
      handlers_(std::move(handlers)),
      demux_(loop,
             [this](char first, UniqueFd fd) { Route(first, std::move(fd)); }),
      pending_connections_(loop, kFirstMessageTimeout),
      first_message_timer_(loop, [this] { DropSilentStreams(); }) {
  if (listener.valid()) Listen(std::move(listener));
}

void MasterPort::Listen(UniqueFd listener) {
  listeners_.emplace_back(loop_, std::move(listener), [this](UniqueFd fd) {
    demux_.Dispatch(std::move(fd));
  });
}

void MasterPort::Route(char first_byte, UniqueFd connection) {
  if (first_byte == kSecretQueryByte) {
    if (answers_secret_queries_)
      AnswerSecretQuery(std::move(connection), identity_);
  } else if (first_byte != kHttp2FirstByte && first_byte != kTlsFirstByte) {
    handlers_.on_other_protocol(std::move(connection));
  } else if (first_byte == kHttp2FirstByte || identity_) {
    ServeGrpc(std::move(connection),
              /*may_join=*/first_byte == kTlsFirstByte || !identity_);
  }
}

void MasterPort::ServeGrpc(UniqueFd connection, bool may_join) {
  // A node that is turned away dials again.
  if (pending_connections_.size() >= MaxIdleConnections()) return;
  pending_connections_.Add(connection.get());
  if (!may_join) {
    if (!health_server_) health_server_.emplace(loop_, std::nullopt, nullptr);
    return health_server_->Serve(std::move(connection));
  }
  if (!server_) {
    server_.emplace(loop_, identity_,
                    [this](std::unique_ptr<StreamToAgent> stream) {
                      pending_connections_.OnStream(stream->Peer());
                      Adopt(std::move(stream));
                    });
  }
  server_->Serve(std::move(connection));
}

void MasterPort::Adopt(std::unique_ptr<StreamToAgent> stream) {
  if (streams_.size() == kMaxStreams) {
    proto::MasterMessage refusal;
    refusal.mutable_dismiss()->set_exit_status(kExitUnavailable);
    refusal.mutable_dismiss()->set_reason(
        absl::StrCat("the master has its limit of ", kMaxStreams,
                     " nodes. Try again later, or use another."));
    return stream->Send(refusal);
  }
  const uint64_t link = ++last_link_;
  stream->Start({.on_message =
                     [this, link](const proto::AgentMessage& message) {
                       first_message_deadlines_.erase(link);
                       Deliver(link, message);
                     },
                 .on_closed =
                     [this, link] {
                       Close(link);
                       handlers_.on_closed(link);
                     }});
  streams_[link] = std::move(stream);
  first_message_deadlines_[link] = MonotonicNow() + kFirstMessageTimeout;
  if (!first_message_timer_.active())
    first_message_timer_.Start(kFirstMessageTimeout);
}

void MasterPort::Deliver(uint64_t link, const proto::AgentMessage& message) {
  if (!message.has_hello()) return handlers_.on_message(link, message);
  proto::AgentMessage stamped = message;
  stamped.mutable_hello()->set_seen_from(streams_.at(link)->Peer().host());
  handlers_.on_message(link, stamped);
}

void MasterPort::Send(uint64_t link, const proto::MasterMessage& message) {
  if (const auto stream = streams_.find(link); stream != streams_.end()) {
    stream->second->Send(message);
  }
}

void MasterPort::Close(uint64_t link) {
  first_message_deadlines_.erase(link);
  streams_.erase(link);
}

void MasterPort::DropSilentStreams() {
  const absl::Time now = MonotonicNow();
  while (!first_message_deadlines_.empty() &&
         first_message_deadlines_.begin()->second <= now) {
    Close(first_message_deadlines_.begin()->first);
  }
  if (!first_message_deadlines_.empty())
    first_message_timer_.StartAt(first_message_deadlines_.begin()->second);
}

}  // namespace muster
