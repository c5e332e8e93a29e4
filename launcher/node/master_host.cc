#include "launcher/node/master_host.h"

#include <utility>

#include "common/status_macros.h"
#include "launcher/event/background.h"
#include "launcher/event/logging.h"
#include "launcher/net/sockets.h"
#include "launcher/rules/random_id.h"

namespace muster {
namespace {

constexpr absl::Duration kGoodbyeTime = absl::Seconds(2);
constexpr absl::Duration kInviteTime = absl::Seconds(2);

}  // namespace

MasterHost::MasterHost(Loop& loop, const NodeOptions& options,
                       AgentDriver& agent, Place place, UniqueFd listener,
                       std::function<void(UniqueFd)> on_other_protocol)
    : loop_(loop),
      options_(options),
      agent_(agent),
      place_(place),
      port_(listener.valid() ? OwnEnd(listener.get()).Port() : 0),
      master_({.master_id = RandomId(),
               .host_node = options.self().node_id(),
               .host = options.self().host(),
               .at_endpoint = place == Place::kEndpoint},
              options.rules(), *this),
      ticker_(loop,
              [this](absl::Time now) {
                master_.Tick(now);
                return master_.next_tick();
              }),
      sorter_(
          loop, [this](UniqueFd fd) { ServeGrpc(std::move(fd)); },
          std::move(on_other_protocol)),
      finish_timer_(loop, [this] { std::exchange(on_finished_, nullptr)(); }) {
  if (!listener.valid()) return;
  LOG(INFO) << "master listens on port " << port_;
  listener_.emplace(loop, std::move(listener),
                    [this](UniqueFd fd) { sorter_.Sort(std::move(fd)); });
}

std::unique_ptr<StreamToMaster> MasterHost::ConnectLocally() {
  LocalStreams streams = OpenLocalStreams(loop_);
  Adopt(std::move(streams.to_agent));
  return std::move(streams.to_master);
}

void MasterHost::OnLeader(const std::optional<Leader>& leader) {
  master_.OnLeader(leader);
}

void MasterHost::Finish(std::function<void()> done) {
  on_finished_ = std::move(done);
  finish_timer_.Start(kGoodbyeTime);
  loop_.Post([this] { AfterEvent(); });
}

void MasterHost::ServeGrpc(UniqueFd connection) {
  if (!server_) {
    server_.emplace(loop_, [this](std::unique_ptr<StreamToAgent> stream) {
      Adopt(std::move(stream));
    });
  }
  server_->Serve(std::move(connection));
}

void MasterHost::Adopt(std::unique_ptr<StreamToAgent> stream) {
  const LinkId link = ++last_link_;
  stream->Start({.on_message =
                     [this, link](const proto::AgentMessage& message) {
                       master_.OnMessage(link, message, MonotonicNow());
                       AfterEvent();
                     },
                 .on_closed =
                     [this, link] {
                       streams_.erase(link);
                       master_.OnClosed(link, MonotonicNow());
                       AfterEvent();
                     }});
  streams_[link] = std::move(stream);
}

void MasterHost::AfterEvent() {
  ticker_.At(master_.next_tick());
  if (on_finished_ && !master_.saying_goodbye()) {
    finish_timer_.Cancel();
    std::exchange(on_finished_, nullptr)();
  }
}

void MasterHost::Send(LinkId link, const proto::MasterMessage& message) {
  if (const auto stream = streams_.find(link); stream != streams_.end()) {
    stream->second->Send(message);
  }
}

void MasterHost::Close(LinkId link) { streams_.erase(link); }

void MasterHost::InviteEndpoint(const proto::Invite& invite) {
  if (std::exchange(inviting_, true)) return;
  InBackground(
      loop_,
      [endpoint = options_.agent.endpoint]() -> absl::StatusOr<UniqueFd> {
        ASSIGN_OR_RETURN(const auto addresses,
                         Resolve(endpoint.host(), endpoint.port()));
        return Connect(addresses, kInviteTime);
      },
      [this, invite](absl::StatusOr<UniqueFd>& connection) {
        inviting_ = false;
        if (!connection.ok()) return;
        proto::AgentMessage message;
        *message.mutable_invite() = invite;
        OpenGrpcStream(loop_, *std::move(connection))->Send(message);
      });
}

void MasterHost::Invited(const proto::Address& master) {
  agent_->OnInvite(master, MonotonicNow());
}

}  // namespace muster
