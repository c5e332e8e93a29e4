#include "launcher/core/agent/master_link.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

using Port = NetworkActions::Port;

// How long to wait for an answer before the slow search for the process that
// holds the endpoint's port. A master answers sooner.
constexpr absl::Duration kFirstHolderCheck = absl::Milliseconds(200);
constexpr absl::Duration kLastHolderCheck = absl::Seconds(3);

constexpr absl::Duration kLongestRivalInterval = absl::Seconds(1);

// How long a master that has finished waits for its nodes to hang up.
constexpr absl::Duration kLingerTime = absl::Seconds(2);
constexpr absl::Duration kLingerTimePerNode = absl::Milliseconds(1);

}  // namespace

MasterLink::MasterLink(const AgentSettings& node, Settings settings,
                       NetworkActions& network, std::function<Agent&()> agent,
                       absl::Time now)
    : self_(node.hello),
      endpoint_(node.endpoint),
      settings_(std::move(settings)),
      network_(network),
      agent_(std::move(agent)),
      now_(now),
      may_host_(settings_.hosting != Hosting::kNever) {}

void MasterLink::Dial(const proto::Address& address, absl::Duration timeout) {
  dials_endpoint_ = HostPort(address) == HostPort(endpoint_);
  dial_timeout_ = timeout;
  if (dials_endpoint_ && holds_endpoint_) return network_.ConnectLocally();
  if (dials_endpoint_ && address.port() == 0) return Host(/*port=*/0);
  const bool ours =
      settings_.hosting != Hosting::kIfLocal || address.host() == self_.host();
  if (dials_endpoint_ && MayHost() && ours && TryToHost()) return;
  // Names are resolved on every try: in Kubernetes they appear late, and move.
  network_.Resolve(address);
}

void MasterLink::OnResolved(bool is_local, absl::Time now) {
  now_ = now;
  if (dials_endpoint_) endpoint_is_local_ = is_local;
  if (dials_endpoint_ && is_local && MayHost() && TryToHost()) return;
  network_.Connect(dial_timeout_);
}

bool MasterLink::TryToHost() {
  const absl::StatusOr<uint32_t> port = network_.Listen(Port::kEndpoint);
  if (port.ok()) {
    Host(*port);
    return true;
  }
  if (!absl::IsAlreadyExists(port.status())) {
    Fail(absl::StrCat(port.status().message(), ". Choose another port."));
    return true;
  }
  port_is_taken_ = true;
  awaits_port_holder_ = !ever_heard_;
  alarm_.RingNow();
  // Otherwise the holder may be this very job's master, on the same machine.
  return settings_.hosting == Hosting::kAlone;
}

void MasterLink::Host(uint32_t port) {
  awaits_port_holder_ = false;
  StartMaster(Port::kEndpoint, port);
  network_.ConnectLocally();
  alarm_.RingNow();
}

void MasterLink::StartMaster(Port kind, uint32_t port) {
  holds_endpoint_ = kind == Port::kEndpoint;
  if (!master_) {
    MasterIdentity& identity = settings_.identity;
    identity.host_node = self_.node_id();
    identity.host = self_.host();
    identity.at_endpoint = holds_endpoint_;
    master_port_ = port;
    master_.emplace(identity, self_.rules(),
                    static_cast<Master::Actions&>(*this));
  }
  if (!holds_endpoint_) return;
  std::optional<EndpointMark> mark;
  if (CanOutliveMaster(self_.rules())) mark = network_.LoadMark();
  if (mark && mark->job_id != self_.rules().job_id()) mark.reset();
  master_->OnEndpointTaken(mark, now_);
}

bool MasterLink::StandAlone() {
  if (!settings_.may_stand_alone || !port_is_taken_ || master_) return false;
  network_.HangUp();
  Host(/*port=*/0);
  return true;
}

void MasterLink::Fail(std::string reason) {
  failure_ = std::move(reason);
  alarm_.RingNow();
}

void MasterLink::OnConnected(Connection connection, absl::Time now) {
  now_ = now;
  if (leave_by_) return network_.HangUp();
  if (self_.rules().failover() && !master_) {
    const absl::StatusOr<uint32_t> port = network_.Listen(Port::kStandby);
    if (!port.ok()) {
      return Fail(absl::StrCat("for --failover, ", port.status().message()));
    }
    StartMaster(Port::kStandby, *port);
  }
  connection.standby_port = master_port_;
  own_address_ = connection.own_address;
  if (connection.dialed_address.empty())
    connection.dialed_port = endpoint_.port();
  agent_().OnConnected(connection, now);
}

void MasterLink::OnDialFailed(const DialFailure& failure, absl::Time now) {
  now_ = now;
  agent_().OnDialFailed(failure, now);
}

void MasterLink::OnMessage(const proto::MasterMessage& message,
                           absl::Time now) {
  now_ = now;
  ever_heard_ = true;
  awaits_port_holder_ = false;
  if (message.welcome().standing()) may_host_ = is_replacement_ = false;
  if (message.has_prepare()) OnPrepare(message.prepare());
  if (message.dismiss().exit_status() == kExitUsage && StandAlone()) return;
  if (message.has_quorum()) {
    quorum_ = message.quorum();
    alarm_.RingNow();
    if (master_) master_->OnVoterSets(quorum_.voter_sets());
  }
  if (message.has_welcome()) quorum_.set_has_quorum(false);
  // Without a quorum, a final verdict ends only this side of a partition.
  if (message.conclusion().verdict().final()) {
    job_is_over_ = !self_.rules().failover() || quorum_.has_quorum();
  }
  agent_().OnMessage(message, now);
}

// A node that joins a running job from the endpoint's machine was probably
// started to succeed the master. Under --failover, see TakeFreedEndpoint.
void MasterLink::OnPrepare(const proto::Prepare& prepare) {
  const proto::JobRules& rules = self_.rules();
  is_replacement_ =
      (is_replacement_ ||
       (may_host_ && port_is_taken_ && !prepare.has_node_rank())) &&
      !rules.failover() && CanReform(rules, prepare.restarts_used());
}

void MasterLink::OnClosed(absl::Time now) {
  now_ = now;
  agent_().OnClosed(now);
  if (!ever_heard_ && !holds_endpoint_ &&
      !std::exchange(checking_secret_, true)) {
    network_.CheckSecret();
  }
}

void MasterLink::OnAccepted(LinkId link, const proto::AgentMessage& message,
                            absl::Time now) {
  now_ = now;
  if (!master_) return;
  master_->OnMessage(link, message, now);
  // The job may have got its first key, and the mark must show that.
  if (message.has_key_copy() && mark_ && mark_->hosts.empty()) alarm_.RingNow();
}

void MasterLink::OnAcceptedClosed(LinkId link, absl::Time now) {
  if (master_) master_->OnClosed(link, now);
}

void MasterLink::OnSecretChecked(const std::string& mismatch) {
  checking_secret_ = false;
  if (mismatch.empty() || ever_heard_ || holds_endpoint_ || StandAlone())
    return;
  Fail(mismatch);
}

void MasterLink::OnOneShotRefused(const std::string& reason) {
  if (may_host_) Fail(reason);
}

void MasterLink::Send(const proto::AgentMessage& message) {
  if (message.status().master_id() != 0 && !std::exchange(took_part_, true)) {
    may_host_ = false;
    alarm_.RingNow();
  }
  network_.Send(message);
}

void MasterLink::Follow(const std::optional<Leader>& leader) {
  leader_ = leader;
  if (master_) master_->OnLeader(leader);
}

void MasterLink::InviteEndpoint(const proto::Invite& invite) {
  proto::AgentMessage message;
  *message.mutable_invite() = invite;
  proto::Address& own = *message.mutable_invite()->mutable_master();
  own.set_host(self_.address_given() ? self_.address() : own_address_);
  own.set_port(master_port_);
  network_.SendOneShot(endpoint_, message);
}

// Two jobs with the same id find each other here, since each master either
// holds the endpoint or sends invites to it.
void MasterLink::Invited(const proto::Invite& invite) {
  if (leave_by_ || !master_) return;
  const int64_t theirs = OriginOf(invite.voter_sets());
  const int64_t ours = OriginOf(quorum_.voter_sets());
  proto::AgentMessage message;
  proto::Invite& answer = *message.mutable_invite() = invite;
  if (ours != 0 && theirs > ours) {
    if (!leader_) return;
    *answer.mutable_master() = leader_->address;
    *answer.mutable_voter_sets() = quorum_.voter_sets();
    network_.SendOneShot(invite.master(), message);
  } else if (leader_ && theirs < ours) {
    agent_().SendToMaster(message);
  } else if (!leader_) {
    master_->OnVoterSets(invite.voter_sets());
    agent_().OnInvite(invite.master(), now_);
  }
}

void MasterLink::Tick(absl::Time now) {
  now_ = now;
  alarm_.Clear();
  if (master_ && master_->next_tick() <= now) master_->Tick(now);
  if (leave_by_) {
    finished_ =
        !master_ ||
        alarm_.Reached(std::min(*leave_by_, master_->LingerUntil()), now);
    return;
  }
  CheckPortHolder(now);
  LookForRival(now);
  TakeFreedEndpoint(now);
  KeepMark(now);
  if (!failure_.empty()) agent_().OnCannotJoin(std::exchange(failure_, ""));
}

absl::Time MasterLink::next_tick() const {
  if (!master_) return alarm_.next();
  const absl::Time linger_until =
      leave_by_ && !finished_ ? master_->LingerUntil() : absl::InfiniteFuture();
  return std::min({alarm_.next(), master_->next_tick(), linger_until});
}

void MasterLink::CheckPortHolder(absl::Time now) {
  const bool alone = settings_.hosting == Hosting::kAlone;
  const absl::Duration wait = alone                  ? absl::ZeroDuration()
                              : port_holder_checked_ ? kLastHolderCheck
                                                     : kFirstHolderCheck;
  if (!port_holder_silent_.HeldFor(awaits_port_holder_, wait, now, alarm_))
    return;
  port_holder_silent_.Reset();
  const std::optional<NetworkActions::PortHolder> holder =
      network_.FindPortHolder();
  // Another user's master cannot be seen, and gets more time to answer.
  if (!alone && !holder && !std::exchange(port_holder_checked_, true)) {
    return alarm_.RingNow();
  }
  awaits_port_holder_ = false;
  if ((!alone && holder && holder->is_muster) || StandAlone()) return;
  Fail(absl::StrFormat(
      "port %d on %s is held by %s, and this job needs it. Stop that program, "
      "or choose another port with %s.",
      endpoint_.port(), self_.host(),
      holder ? holder->description : "another program",
      self_.rules().static_ranks() ? "--master-port" : "--rdzv-endpoint"));
}

// Node rank 0 hosts whatever the endpoint is, since an address that is not its
// own may still lead to it. If it leads elsewhere, two nodes have rank 0.
void MasterLink::LookForRival(absl::Time now) {
  if (!holds_endpoint_ || !may_host_ || settings_.hosting != Hosting::kAlways ||
      !self_.rules().static_ranks() ||
      !rival_check_.HeldFor(true, rival_interval_, now, alarm_)) {
    return;
  }
  rival_check_.Reset();
  rival_interval_ = std::min(2 * rival_interval_, kLongestRivalInterval);
  alarm_.RingNow();
  proto::AgentMessage message;
  *message.mutable_rival() = self_;
  network_.SendOneShot(endpoint_, message);
}

// A replacement may have been started while the old master still held the port.
// Newcomers know only the endpoint, so somebody must send them on from there.
void MasterLink::TakeFreedEndpoint(absl::Time now) {
  if (!leader_ || holds_endpoint_ || !endpoint_is_local_ ||
      settings_.hosting == Hosting::kNever ||
      !alarm_.Reached(next_listen_, now)) {
    return;
  }
  next_listen_ = now + InviteInterval(self_.rules());
  alarm_.Set(next_listen_);
  if (const auto port = network_.Listen(Port::kEndpoint); port.ok()) {
    StartMaster(Port::kEndpoint, *port);
  }
}

void MasterLink::KeepMark(absl::Time now) {
  const proto::JobRules& rules = self_.rules();
  if (!holds_endpoint_ || !master_ || !CanOutliveMaster(rules) ||
      !(rules.failover() ? !quorum_.voter_sets().empty() : took_part_)) {
    return;
  }
  const absl::Duration interval = LongestHeartbeatInterval(rules);
  EndpointMark mark{.job_id = rules.job_id()};
  for (const proto::VoterSet& set : quorum_.voter_sets()) {
    for (const proto::VoterSet::Voter& voter : set.voters()) {
      if (!voter.departed()) mark.hosts.push_back(voter.host());
    }
  }
  if (!rules.failover()) {
    mark.hosts = master_->KeyHolders();
    // Between generations no node may be assigned a copy of the keys, but the
    // earlier copies remain.
    if (mark.hosts.empty() && mark_) mark.hosts = mark_->hosts;
    mark.lease = interval + LeaseWithMargin(rules);
  }
  if (mark != mark_ || now >= next_save_) {
    mark_ = std::move(mark);
    network_.SaveMark(mark_);
    next_save_ = now + interval;
  }
  alarm_.Set(next_save_);
}

void MasterLink::Finish(absl::Time now) {
  may_host_ = is_replacement_ = false;
  network_.HangUp();
  leave_by_ = now + kLingerTime +
              kLingerTimePerNode * (master_ ? master_->open_streams() : 0);
  alarm_.RingNow();
  if (!master_ || !holds_endpoint_) return;
  // A master that met no node of a marked job has not seen that job end.
  if (job_is_over_ && (mark_ || master_->inherited_job()))
    return network_.SaveMark(std::nullopt);
  if (!mark_) return;
  // A master that has closed has seen all its workers end.
  if (master_->closed()) mark_->lease = absl::ZeroDuration();
  network_.SaveMark(mark_);
}

}  // namespace muster
