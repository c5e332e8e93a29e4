#include "launcher/core/master/preparing.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "common/host_list.h"
#include "launcher/base/wording.h"
#include "launcher/core/master/placement.h"

namespace muster {
namespace {

using proto::NodeStatus;

// Whether the node is in that phase of the job's latest round.
bool IsIn(const JobState& job, const NodeRecord& node,
          NodeStatus::Phase phase) {
  return node.status.master_id() == job.identity.master_id &&
         node.status.round() == job.history.latest_round.round() &&
         node.status.phase() == phase;
}

std::string NotReady(const std::vector<NodeRecord*>& nodes) {
  // A node that is still bound to the former master withholds its vote.
  if (!nodes.empty() && std::ranges::none_of(nodes, &NodeRecord::has_voted))
    return kAwaitingOldLeases;
  std::vector<std::string> hosts;
  hosts.reserve(nodes.size());
  for (const NodeRecord* node : nodes) hosts.push_back(node->hello.host());
  return absl::StrCat(
      "not ready yet: ", nodes.empty() ? "a quorum" : BriefHosts(hosts),
      ". A node waits for its --preflight, and for old workers to be gone.");
}

}  // namespace

Preparing::Preparing(JobState& job, const std::vector<NodeRecord*>& members,
                     absl::Time now)
    : one_machine_(AddressBook(members).one_machine()), began_(now) {
  for (size_t rank = 0; rank < members.size(); ++rank) {
    node_ranks_[members[rank]->id()] = rank;
  }
  proto::Prepare& round = job.history.latest_round;
  round.set_round(round.round() + 1);
  round.set_generation(job.history.generations + 1);
  round.set_restarts_used(job.history.restarts_used);

  const NodeId host = job.identity.host_node;
  if (job.rules.failover()) {
    job.voter_sets.Propose(members, host);
    job.PublishQuorum();
  }
  if (job.key_copies) {
    std::vector<NodeId> holders;
    for (const NodeRecord* node : VoterSets::Choose(members, host)) {
      // Only under --failover can the master's node outlast this master.
      if (job.rules.failover() || node->id() != host)
        holders.push_back(node->id());
    }
    job.key_copies->SetHolders(holders);
  }
  for (const auto& [id, node] : job.roster) Direct(job, node);
}

void Preparing::Direct(const JobState& job, const NodeRecord& node) const {
  proto::MasterMessage message;
  proto::Prepare& prepare = *message.mutable_prepare() =
      job.history.latest_round;
  prepare.set_one_machine(one_machine_);
  if (const auto rank = node_ranks_.find(node.id());
      rank != node_ranks_.end()) {
    prepare.set_node_rank(rank->second);
  }
  job.nodes.Send(node, message);
}

Preparing::Outcome Preparing::Advance(JobState& job, absl::Time now) {
  std::vector<NodeRecord*> unready = Members(job);
  if (unready.empty() || !job.HasQuorum()) return Outcome::kAbandoned;
  const auto is_ready = [&](const NodeRecord* node) {
    return node->connected() && IsIn(job, *node, NodeStatus::READY);
  };
  std::erase_if(unready, is_ready);
  awaited_nodes_ = unready.size();
  const bool all_ready =
      unready.empty() && job.voter_sets.HasQuorum([&](NodeId id) {
        return job.roster.contains(id) && is_ready(&job.roster.at(id));
      });
  if (all_ready && (!job.key_copies || job.key_copies->HoldersAreCurrent())) {
    return Outcome::kReady;
  }

  // Under a new master, nodes first wait out the leases of the old one.
  const absl::Duration limit =
      JoinTimeout(job.rules) + (job.history.inherited_size > 0
                                    ? 2 * LeaseWithMargin(job.rules)
                                    : absl::ZeroDuration());
  if (!job.alarm.Reached(began_ + limit, now)) {
    progress_.Show(
        job,
        [&] {
          return all_ready ? "for the job's keys to be copied to its nodes."
                           : NotReady(unready);
        },
        now);
    return Outcome::kWaiting;
  }
  for (NodeRecord* node : unready) {
    node->status.set_unfit(absl::StrCat("it was not ready after ", Brief(limit),
                                        ". Check its --preflight."));
  }
  job.alarm.RingNow();
  return Outcome::kAbandoned;
}

std::vector<NodeRecord*> Preparing::Members(const JobState& job) const {
  std::vector<NodeRecord*> members(node_ranks_.size());
  for (const auto& [id, rank] : node_ranks_) {
    const auto node = job.roster.find(id);
    if (node == job.roster.end() || !node->second.eligible() ||
        IsIn(job, node->second, NodeStatus::ENDED)) {
      return {};
    }
    members[rank] = &node->second;
  }
  return members;
}

}  // namespace muster
