#include "launcher/core/master/job.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/base/wording.h"

namespace muster {

using proto::MasterMessage;

Job::Job(const MasterIdentity& identity, const proto::JobRules& rules,
         Roster& roster, Nodes& nodes, Alarm& alarm)
    : identity_(identity),
      rules_(rules),
      roster_(roster),
      nodes_(nodes),
      alarm_(alarm),
      keys_(rules.kv_quota_bytes() > 0 ? rules.kv_quota_bytes()
                                       : KeyTable::kDefaultQuota),
      voter_sets_(identity.master_id) {
  quorum_.mutable_quorum();
  keys_.SetStorage(identity.storage);
}

void Job::OnHello(NodeRecord& node, absl::Time now) {
  began_ = std::min(began_, now);
  AdoptHistory(node.hello, now);
  OnStatus(node, now);
  if (rules_.failover()) {
    PublishQuorum();
    nodes_.Send(node, quorum_);
  }
  // It may have missed the verdict on a generation that it was part of.
  const bool concerned = node.status.master_id() == identity_.master_id;
  if (closed_ || (conclusion_.has_verdict() && concerned && !generation_)) {
    MasterMessage message;
    *message.mutable_conclusion() = conclusion_;
    nodes_.Send(node, message);
  }
  if (!closed_) Direct(node, now);
}

void Job::AdoptHistory(const proto::Hello& hello, absl::Time now) {
  bool news = rules_.failover() && voter_sets_.Merge(hello.voter_sets());
  const uint64_t last_master = hello.status().master_id();
  // A node whose job cannot go on is about to leave, and ours is a new job.
  if (last_master != 0 && last_master != identity_.master_id &&
      CanReform(rules_, hello.restarts_used())) {
    // The node waits for them itself, but it may not be among the members.
    // Under --failover, the quorum's votes see to this.
    if (!rules_.failover() && hello.old_leases_us() > 0 &&
        former_hosts_.empty()) {
      no_round_before_ =
          std::max(no_round_before_,
                   now + std::min(absl::Microseconds(hello.old_leases_us()),
                                  LeaseWithMargin(rules_)));
      news = true;
    }
    news = news || hello.generation() > generations_;
    generations_ = std::max(generations_, hello.generation());
    // Losing a node costs a fixed job a restart, and the master was one.
    const uint32_t restarts =
        std::min(rules_.max_restarts(),
                 hello.restarts_used() + (IsElastic(rules_) ? 0 : 1));
    news = news || restarts > restarts_used_;
    restarts_used_ = std::max(restarts_used_, restarts);
    inherited_size_ = std::max(inherited_size_, hello.last_nodes());
  }
  if (news) AbandonRound();
}

void Job::OnStatus(const NodeRecord& node, absl::Time now) {
  if (!generation_) return;
  if (node.status.master_id() == identity_.master_id) {
    const bool was_active = ActiveMember(node.id()) != nullptr;
    const auto& stop = generation_->stop();
    const bool cause_was_known = stop && !stop->cause_unknown();
    const bool was_stopping = stop.has_value();
    generation_->OnStatus(node.id(), node.status, now);
    // The other nodes are to hear of these at once.
    if (stop &&
        (!was_stopping || (!cause_was_known && !stop->cause_unknown()))) {
      alarm_.RingNow();
    }
    if (was_active && ActiveMember(node.id()) == nullptr) SaveEnding(node);
    const Generation::Member* member = generation_->Find(node.id());
    if (member != nullptr && member->outcome.succeeded() && exchange_) {
      exchange_->OnNodeDone(*member);
    }
    if (member != nullptr && member->ended && exchange_) {
      exchange_->OnNodeEnded(node.id());
    }
  } else {
    // A node joins another master's round only once its workers are gone.
    generation_->OnLost(node.id(), "it followed another master");
  }
}

void Job::OnExchange(NodeId node, const proto::ExchangeRequest& request) {
  const Generation::Member* member = ActiveMember(node);
  if (member != nullptr && exchange_) exchange_->OnRequest(*member, request);
}

void Job::OnLost(const NodeRecord& node, absl::Time now) {
  if (!generation_) return;
  generation_->OnLost(
      node.id(),
      node.connected()
          ? absl::StrCat("no heartbeat for ", Brief(now - node.last_heard))
          : "its connection closed, and it did not come back");
}

void Job::Advance(absl::Time now) {
  awaited_nodes_ = 0;
  if (generation_) Supervise(*generation_, now);
  if (!closed_) SeeOffIdleNodes(now);
  if (!closed_ && !generation_) Form(now);
  if (generation_) awaited_nodes_ = generation_->Unended();
  PublishQuorum();
  if (identity_.storage != nullptr) SaveIfChanged();
}

absl::Duration Job::LeaseFor(NodeId node, absl::Time now) const {
  if (ActiveMember(node) == nullptr) return absl::ZeroDuration();
  if (IsLastGeneration()) {
    return absl::Microseconds(rules_.last_generation_lease_us());
  }
  return std::clamp(
      voter_sets_.QuorumTime(roster_) + VoteLifetime(rules_) - now,
      absl::ZeroDuration(), Lease(rules_));
}

absl::Time Job::LostAt(const NodeRecord& node) const {
  const absl::Time lease_over = node.last_heard + LeaseWithMargin(rules_);
  if (!generation_ || ActiveMember(node.id()) == nullptr) {
    return std::min(lease_over, node.closed_at);
  }
  if (!IsLastGeneration()) return lease_over;

  // Nothing will follow, so safety is not at stake, only the user's time.
  if (generation_->stop()) {
    return std::min(lease_over, node.closed_at + kRedialTime);
  }
  const absl::Duration patience =
      absl::Microseconds(rules_.last_generation_lease_us()) - Lease(rules_);
  return std::min(lease_over + patience, node.closed_at + Lease(rules_));
}

bool Job::HasConnectedQuorum() const {
  return !voter_sets_.list().empty() && HasQuorum();
}

// Tells a node what it should be doing by now.
void Job::Direct(const NodeRecord& node, absl::Time now) {
  MasterMessage message;
  const Generation::Member* member = ActiveMember(node.id());
  if (round_) {
    *message.mutable_prepare() = round_->PrepareFor(node.id());
  } else if (!generation_) {
    return;
  } else if (member == nullptr) {
    *message.mutable_prepare() = latest_round_;
  } else if (const auto& stop = generation_->stop()) {
    *message.mutable_stop() = *stop;
  } else {
    nodes_.GrantLease(node, now);
    *message.mutable_start() = member->start;
  }
  nodes_.Send(node, message);
}

void Job::Broadcast(const MasterMessage& message) {
  for (const auto& [id, node] : roster_) nodes_.Send(node, message);
}

void Job::Notify(const std::string& notice) {
  MasterMessage message;
  message.set_notice(notice);
  Broadcast(message);
}

void Job::PublishQuorum() {
  if (!rules_.failover()) return;
  MasterMessage message;
  message.mutable_quorum()->set_has_quorum(HasConnectedQuorum());
  message.mutable_quorum()->mutable_voter_sets()->Add(
      voter_sets_.list().begin(), voter_sets_.list().end());
  if (message.SerializeAsString() == quorum_.SerializeAsString()) return;
  quorum_ = std::move(message);
  Broadcast(quorum_);
}

void Job::TellWaiting(NodeRecord& node, const std::string& progress,
                      bool spare) {
  if (std::exchange(node.told, progress) == progress) return;
  MasterMessage message;
  message.mutable_waiting()->set_progress(progress);
  message.mutable_waiting()->set_spare(spare);
  nodes_.Send(node, message);
}

const Generation::Member* Job::ActiveMember(NodeId node) const {
  const Generation::Member* member =
      generation_ ? generation_->Find(node) : nullptr;
  return member != nullptr && !member->ended ? member : nullptr;
}

bool Job::IsLastGeneration() const {
  return generation_ &&
         !CanReform(rules_,
                    generation_->members().front().start.restarts_used());
}

bool Job::HasQuorum() const {
  return voter_sets_.HasQuorum([this](NodeId id) {
    const auto node = roster_.find(id);
    return node != roster_.end() && node->second.connected();
  });
}

std::vector<NodeRecord*> Job::Candidates() const {
  std::vector<NodeRecord*> candidates;
  for (auto& [id, node] : roster_) {
    if (node.eligible()) candidates.push_back(&node);
  }
  return candidates;
}

}  // namespace muster
