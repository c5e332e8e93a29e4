#include "launcher/core/master/master.h"

#include <algorithm>
#include <csignal>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

using proto::MasterMessage;

// A scheduler signals every node at about the same time. Signals within this
// time count as one.
constexpr absl::Duration kSignalWave = absl::Seconds(2);
constexpr int kMaxRefusalsTold = 5;

constexpr size_t kManyNodes = 32;
// About fifty times what a tick takes.
constexpr absl::Duration kTickDelayPerNode = absl::Microseconds(40);

}  // namespace

Master::Master(MasterIdentity identity, proto::JobRules rules, Actions& actions)
    : identity_(std::move(identity)),
      rules_(std::move(rules)),
      actions_(actions) {
  job_.emplace(identity_, rules_, roster_, static_cast<JobNodes&>(*this),
               alarm_);
}

void Master::OnMessage(LinkId link, const proto::AgentMessage& message,
                       absl::Time now) {
  if (message.has_request()) {
    askers_.insert(link);
    return OnRequest(link, message.request(), now);
  }
  const auto known = links_.find(link);
  if (known == links_.end()) {
    if (message.has_hello()) return OnHello(link, message.hello(), now);
    if (message.has_rival()) return OnRival(link, message.rival());
    if (message.has_invite() && rules_.failover() &&
        message.invite().job_id() == rules_.job_id()) {
      actions_.Invited(message.invite());
    }
    if (message.has_agent_died()) OnAgentDied(message.agent_died(), now);
    return CloseLink(link);
  }

  NodeRecord& node = roster_.at(known->second);
  NoteContact(now);
  node.last_heard = now;
  if (message.has_heartbeat()) {
    OnHeartbeat(node, message.heartbeat(), now);
  } else if (message.has_status()) {
    node.status = message.status();
    node.drained = node.drained || node.status.drained();
    job_->OnStatus(node, now);
    ScheduleTick(now);
  } else if (message.has_library()) {
    job_->OnLibraryRequest(node.id(), message.library(), now);
  } else if (message.has_key_copy()) {
    job_->OnKeyCopy(node.id(), message.key_copy());
  } else if (message.has_awaited_stacks()) {
    job_->OnAwaitedStacks(message.awaited_stacks());
  } else if (message.has_invite()) {
    Yield(message.invite());
  } else if (message.has_forward_signal()) {
    // A job of one node has no peer whose signal it would have to take.
    if (rules_.max_nodes() > 1 || Trusts(link)) {
      OnForwardSignal(node.id(), message.forward_signal(), now);
    }
  } else if (message.has_reply()) {
    OnReply(message.reply());
  } else if (message.has_verdict_received()) {
    node.confirmed_verdict = true;
    if (node.dismissed && !job_->closed()) job_->OnDeparted(node.id());
  }
}

void Master::OnClosed(LinkId link, absl::Time now) {
  askers_.erase(link);
  const auto known = links_.extract(link);
  if (known.empty()) return;
  NodeRecord& node = roster_.at(known.mapped());
  node.link = 0;
  node.closed_at = now;
  // A node that still waits for its rank may be early for the next job on this
  // port.
  const bool belongs =
      !node.awaits_rank || node.status.master_id() == identity_.master_id;
  if (belongs && !node.confirmed_verdict) {
    redialling_[node.id()] = now + kRedialTime;
  }
  ScheduleTick(now);
}

std::vector<std::string> Master::KeyHolders() const {
  const auto& copies = job_->state().key_copies;
  if (!copies || !copies->has_keys()) return {};
  std::vector<std::string> hosts;
  for (const NodeId id : copies->Holders())
    hosts.push_back(roster_.at(id).hello.host());
  return hosts;
}

absl::Time Master::LingerUntil() const {
  absl::Time until = absl::InfinitePast();
  if (!job_->closed()) return until;
  if (!links_.empty() || !askers_.empty()) return absl::InfiniteFuture();
  for (const auto& [node, time] : redialling_) until = std::max(until, time);
  return until;
}

bool Master::Admit(LinkId link, const proto::Hello& hello) {
  const NodeId id = hello.node_id();
  const bool is_newcomer = !roster_.contains(id) && id != identity_.host_node;
  // A node that a finished job does not know belongs to the next job on this
  // port.
  if (job_->closed() && is_newcomer && !redialling_.contains(id) &&
      hello.status().master_id() != identity_.master_id) {
    CloseLink(link);
    return false;
  }
  std::optional<std::string> refusal =
      Contradiction(hello, rules_, identity_.host);
  if (!refusal && is_newcomer && !job_->closed()) {
    refusal = OtherJob(hello, roster_, rules_);
  }
  if (refusal) {
    Refuse(link, *refusal);
    return false;
  }

  const int64_t theirs = OriginOf(hello.voter_sets());
  const int64_t ours = job_->state().voter_sets.origin();
  if (theirs == 0 || theirs >= ours) return true;
  // It belongs to an older job with this id, and must keep its votes for that.
  // If that job has a quorum, its master's invite will make ours yield.
  if (ours != identity_.origin_us || job_->has_run() || job_->closed()) {
    CloseLink(link);
    return false;
  }
  // Ours has run nothing yet, so it costs nothing to yield now.
  for (const auto& [other, node] : std::exchange(links_, {})) CloseLink(other);
  known_voters_ = hello.voter_sets();
  ForgetJob();
  return true;
}

void Master::OnHello(LinkId link, const proto::Hello& hello, absl::Time now) {
  if (redirect_) return Redirect(link, *redirect_);
  if (identity_.storage != nullptr && !roster_.contains(hello.node_id())) {
    StopWaitingForResume(now);
  }
  if (!Admit(link, hello)) return;
  NoteContact(now);

  const auto [entry, is_new] = roster_.try_emplace(hello.node_id());
  NodeRecord& node = entry->second;
  if (!is_new && hello.stream_number() <= node.hello.stream_number()) {
    return CloseLink(link);
  }
  if (node.connected()) {
    links_.erase(node.link);
    CloseLink(node.link);
  }
  if (is_new) {
    node.arrival = ++arrivals_;
    node.awaits_rank = rules_.static_ranks();
    if (hello.has_last_node_rank())
      node.last_node_rank = hello.last_node_rank();
  }
  node.hello = hello;
  node.status = hello.status();
  node.drained = node.drained || node.status.drained();
  node.confirmed_verdict = false;
  node.dismissed = false;
  node.link = link;
  node.last_heard = now;
  node.closed_at = absl::InfiniteFuture();
  node.holder_asked_at.reset();
  links_[link] = node.id();
  redialling_.erase(node.id());
  if (is_new && identity_.observer != nullptr) {
    identity_.observer->OnNodeJoined(hello);
  }

  MasterMessage message;
  proto::Welcome& welcome = *message.mutable_welcome();
  welcome.set_master_id(identity_.master_id);
  welcome.set_master_host(identity_.host);
  welcome.set_standing(identity_.storage != nullptr);
  welcome.set_stamp_us(absl::ToUnixMicros(now));
  *welcome.mutable_rules() = rules_;
  Send(node, message);
  job_->OnHello(node, now);
  ScheduleTick(now);
}

void Master::OnAgentDied(const proto::AgentDied& notice, absl::Time now) {
  if (notice.master_id() != identity_.master_id) return;
  if (roster_.contains(notice.node_id()) && !job_->closed()) {
    job_->OnLost(notice.node_id(), "its agent was killed");
    Remove(notice.node_id());
    ScheduleTick(now);
  }
  redialling_.erase(notice.node_id());
}

void Master::OnRival(LinkId link, const proto::Hello& rival) {
  const auto host = roster_.find(identity_.host_node);
  if (rival.node_id() == identity_.host_node || job_->closed() ||
      host == roster_.end() || host->second.leaving()) {
    return CloseLink(link);
  }
  Refuse(link, Contradiction(rival, rules_, identity_.host)
                   .value_or(RankClash(host->second, {.hello = rival})));
}

void Master::OnHeartbeat(NodeRecord& node, const proto::Heartbeat& heartbeat,
                         absl::Time now) {
  node.last_beat_us = heartbeat.sent_us();
  if (heartbeat.has_echo_us()) {
    if (rules_.failover() && !node.has_voted() && job_->running())
      ScheduleTick(now);
    node.last_vote = std::min(now, absl::FromUnixMicros(heartbeat.echo_us()));
  }
  GrantLease(node, now);
  if (rank_claims_open_) ScheduleTick(now);
}

void Master::GrantLease(const NodeRecord& node, absl::Time now) {
  if (!node.last_beat_us) return;
  MasterMessage message;
  proto::Ack& ack = *message.mutable_ack();
  ack.set_sent_us(*node.last_beat_us);
  ack.set_lease_us(absl::ToInt64Microseconds(job_->LeaseFor(node.id(), now)));
  ack.set_stamp_us(absl::ToUnixMicros(now));
  Send(node, message);
}

void Master::OnForwardSignal(NodeId from, int signal, absl::Time now) {
  if (signal != SIGUSR1 && signal != SIGUSR2) return;
  SignalWave& wave = signal_waves_[signal];
  if (now < wave.began + kSignalWave && wave.senders.insert(from).second)
    return;
  wave = {.began = now, .senders = {from}};
  MasterMessage message;
  message.set_forward_signal(signal);
  for (const auto& [id, node] : roster_) Send(node, message);
}

void Master::OnLeader(const std::optional<Leader>& leader) {
  if (!leader || leader->master_id == identity_.master_id) {
    redirect_.reset();
    return job_->LearnVoters(known_voters_);
  }
  redirect_ = leader->address;
  for (const auto& [link, node] : std::exchange(links_, {})) {
    Redirect(link, leader->address);
  }
  ForgetJob();
}

void Master::OnEndpointTaken(const std::optional<EndpointMark>& mark,
                             absl::Time now) {
  holds_endpoint_ = true;
  if (mark) job_->OnMark(*mark, now);
}

void Master::OnVoterSets(const VoterSetList& sets) {
  if (sets.empty() ||
      (!known_voters_.empty() && OriginOf(sets) > OriginOf(known_voters_))) {
    return;
  }
  known_voters_ = sets;
  if (!redirect_) job_->LearnVoters(known_voters_);
}

void Master::Yield(const proto::Invite& older) {
  const int64_t origin = OriginOf(older.voter_sets());
  if (origin == 0 || origin >= job_->state().voter_sets.origin() ||
      job_->closed()) {
    return;
  }
  job_->state().Notify(absl::StrCat(
      "an older job with the same id is running, with its master at ",
      HostPort(older.master()), ". This one stops, and its nodes join that."));
  for (const auto& [link, node] : std::exchange(links_, {})) {
    Redirect(link, older.master());
  }
  known_voters_ = older.voter_sets();
  ForgetJob();
}

void Master::ForgetJob() {
  roster_.clear();
  ++identity_.master_id;
  job_.emplace(identity_, rules_, roster_, static_cast<JobNodes&>(*this),
               alarm_);
  if (!redirect_) job_->LearnVoters(known_voters_);
}

// Time in which no node at all was heard does not count against any: the job
// may have been suspended as a whole. Waiting longer is always safe.
void Master::NoteContact(absl::Time now) {
  const absl::Duration gap =
      contacts_.Note(now, LongestHeartbeatInterval(rules_));
  if (gap == absl::ZeroDuration()) return;
  for (auto& [id, node] : roster_) {
    node.last_heard = std::min(node.last_heard + gap, now);
    if (!node.connected()) node.closed_at = std::min(node.closed_at + gap, now);
  }
  job_->Postpone(gap, now);
  alarm_.RingNow();
}

// The kernel keeps a suspended process's connections open, but not a dead
// one's.
bool Master::MayBeSuspended(absl::Time now) const {
  return !links_.empty() &&
         contacts_.InGap(now, LongestHeartbeatInterval(rules_));
}

// Somebody needs a decision on a job whose nodes are all silent.
void Master::StopWaitingForResume(absl::Time now) {
  if (!MayBeSuspended(now) || job_->closed()) return;
  contacts_.Note(now, LongestHeartbeatInterval(rules_));
  DropSilentNodes(now);
}

// A tick after each node's message would cost the square of the job's size. So
// ticks are batched, unless the job was waiting for exactly this many messages.
void Master::ScheduleTick(absl::Time now) {
  if (++changes_ >= job_->awaited_nodes() || roster_.size() < kManyNodes) {
    return alarm_.RingNow();
  }
  alarm_.Set(now + kTickDelayPerNode * roster_.size());
}

void Master::Tick(absl::Time now) {
  alarm_.Clear();
  changes_ = 0;
  if (job_->closed()) return;
  std::erase_if(redialling_,
                [now](const auto& node) { return node.second <= now; });
  if (const auto stop = std::exchange(pending_stop_, std::nullopt)) {
    StopWaitingForResume(now);
    job_->Stop(stop->first, stop->second, now);
  }
  if (MayBeSuspended(now) && !job_->closed()) return;
  DropSilentNodes(now);
  if (rules_.static_ranks()) SettleRankClaims(now);
  job_->Advance(now);
  if (!holds_endpoint_ && job_->state().quorum.quorum().has_quorum())
    InviteEndpoint(now);
}

void Master::DropSilentNodes(absl::Time now) {
  for (auto next = roster_.begin(); next != roster_.end();) {
    const NodeRecord& node = (next++)->second;
    if (!alarm_.Reached(job_->LostAt(node), now)) continue;
    job_->OnLost(
        node.id(),
        node.connected()
            ? absl::StrCat("no heartbeat for ", Brief(now - node.last_heard))
            : "its connection closed, and it did not come back");
    Drop(node.id());
  }
}

// A rank's holder may have died without a word, and the newcomer be its
// replacement. So the newcomer is refused only once the holder has answered.
// If the holder has finished, the newcomer is early for the next job.
void Master::SettleRankClaims(absl::Time now) {
  rank_claims_open_ = false;
  std::vector<NodeRecord*> contenders;
  for (auto& [id, node] : roster_) {
    if (node.awaits_rank) contenders.push_back(&node);
  }
  if (contenders.empty()) return;
  std::ranges::sort(contenders, {}, &NodeRecord::arrival);
  std::unordered_map<uint32_t, const NodeRecord*> holders(roster_.size());
  for (const auto& [id, node] : roster_) {
    if (!node.awaits_rank) holders[node.hello.node_rank()] = &node;
  }

  for (NodeRecord* node : contenders) {
    const NodeRecord& holder =
        *holders.try_emplace(node->hello.node_rank(), node).first->second;
    if (&holder == node) {
      node->awaits_rank = false;
    } else if (!node->holder_asked_at) {
      MasterMessage message;
      message.mutable_ack()->set_stamp_us(absl::ToUnixMicros(now));
      message.mutable_ack()->set_beat_now(true);
      Send(holder, message);
      node->holder_asked_at = absl::FromUnixMicros(message.ack().stamp_us());
      rank_claims_open_ = true;
    } else if (holder.last_vote >= *node->holder_asked_at &&
               holder.eligible() && !holder.status.outcome().succeeded()) {
      const std::string reason = RankClash(holder, *node);
      const LinkId link = node->link;
      links_.erase(link);
      if (identity_.observer != nullptr) {
        identity_.observer->OnNodeRemoved(node->hello);
      }
      job_->OnRemoved(node->id());
      roster_.erase(node->id());
      Refuse(link, reason);
    } else {
      rank_claims_open_ = true;
    }
  }
}

void Master::InviteEndpoint(absl::Time now) {
  if (!alarm_.Reached(next_invite_, now)) return;
  proto::Invite invite;
  invite.set_job_id(rules_.job_id());
  *invite.mutable_voter_sets() = job_->state().quorum.quorum().voter_sets();
  actions_.InviteEndpoint(invite);
  next_invite_ = now + InviteInterval(rules_);
  alarm_.Set(next_invite_);
}

void Master::Refuse(LinkId link, const std::string& reason) {
  MasterMessage message;
  message.mutable_dismiss()->set_exit_status(kExitUsage);
  message.mutable_dismiss()->set_reason(reason);
  actions_.Send(link, message);
  CloseLink(link);

  // The waiting nodes are told of a refusal, since they may be waiting for this
  // very node.
  if (job_->running() || refusals_told_ == kMaxRefusalsTold) return;
  ++refusals_told_;
  message.set_notice(absl::StrCat("refused a node: ", reason));
  for (const auto& [id, node] : roster_) Send(node, message);
}

void Master::Redirect(LinkId link, const proto::Address& master) {
  MasterMessage message;
  *message.mutable_redirect() = master;
  actions_.Send(link, message);
  CloseLink(link);
}

void Master::CloseLink(LinkId link) {
  askers_.erase(link);
  actions_.Close(link);
}

void Master::Send(const NodeRecord& node, const MasterMessage& message) {
  if (node.connected()) actions_.Send(node.link, message);
}

void Master::Drop(NodeId node) {
  Remove(node);
  // It may have held a rank that another node is waiting for.
  alarm_.RingNow();
}

void Master::Remove(NodeId node) {
  const LinkId link = roster_.at(node).link;
  if (links_.erase(link) > 0) CloseLink(link);
  if (identity_.observer != nullptr) {
    identity_.observer->OnNodeRemoved(roster_.at(node).hello);
  }
  roster_.erase(node);
  job_->OnRemoved(node);
}

}  // namespace muster
