#include "launcher/runtime/node/master_host.h"

#include <algorithm>
#include <utility>

#include "common/status_macros.h"
#include "launcher/base/event/background.h"
#include "launcher/base/event/logging.h"
#include "launcher/base/random_id.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

constexpr absl::Duration kGoodbyeTime = absl::Seconds(2);
constexpr absl::Duration kGoodbyeTimePerNode = absl::Milliseconds(1);
constexpr absl::Duration kInviteTime = absl::Seconds(2);

}  // namespace

MasterHost::MasterHost(Loop& loop, const NodeOptions& options,
                       AgentDriver& agent, Place place, UniqueFd listener,
                       std::function<void(UniqueFd)> on_other_protocol,
                       JobObserver* observer)
    : loop_(loop),
      options_(options),
      agent_(agent),
      place_(place),
      port_(listener.valid() ? OwnEnd(listener.get()).Port() : 0),
      master_({.master_id = RandomId(),
               .host_node = options.self().node_id(),
               .host = options.self().host(),
               .at_endpoint = place == Place::kEndpoint,
               .has_secret = options.identity.has_value(),
               .observer = observer},
              options.rules(), *this),
      ticker_(loop,
              [this](absl::Time now) {
                master_.Tick(now);
                return master_.next_tick();
              }),
      streams_(loop, std::move(listener), options.identity,
               {.on_message =
                    [this](LinkId link, const proto::AgentMessage& message) {
                      master_.OnMessage(link, message, MonotonicNow());
                      AfterEvent();
                    },
                .on_closed =
                    [this](LinkId link) {
                      master_.OnClosed(link, MonotonicNow());
                      AfterEvent();
                    },
                .on_other_protocol = std::move(on_other_protocol)}),
      finish_timer_(loop, [this] { AfterEvent(); }) {
  LOG_IF(INFO, port_ != 0) << "master listens on port " << port_;
}

std::unique_ptr<StreamToMaster> MasterHost::ConnectLocally() {
  LocalStreams streams = OpenLocalStreams(loop_);
  streams_.Adopt(std::move(streams.to_agent));
  return std::move(streams.to_master);
}

void MasterHost::OnLeader(const std::optional<Leader>& leader) {
  master_.OnLeader(leader);
}

void MasterHost::Finish(std::function<void()> done) {
  on_finished_ = std::move(done);
  leave_by_ = MonotonicNow() + kGoodbyeTime +
              kGoodbyeTimePerNode * streams_.open_streams();
  loop_.Post([this] { AfterEvent(); });
}

void MasterHost::AfterEvent() {
  ticker_.At(master_.next_tick());
  if (master_.closed()) streams_.StopExplaining();
  if (!on_finished_) return;
  const absl::Time leave_at = std::min(leave_by_, master_.GoodbyeUntil());
  if (MonotonicNow() < leave_at) return finish_timer_.StartAt(leave_at);
  finish_timer_.Cancel();
  std::exchange(on_finished_, nullptr)();
}

void MasterHost::Send(LinkId link, const proto::MasterMessage& message) {
  streams_.Send(link, message);
}

void MasterHost::Close(LinkId link) { streams_.Close(link); }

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
        OpenGrpcStream(loop_, *std::move(connection), options_.identity)
            ->Send(message);
      });
}

void MasterHost::Invited(const proto::Address& master) {
  agent_->OnInvite(master, MonotonicNow());
}

}  // namespace muster
