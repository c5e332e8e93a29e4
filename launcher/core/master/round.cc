#include "launcher/core/master/round.h"

#include <utility>

#include "launcher/core/master/placement.h"

namespace muster {

Round::Round(uint64_t master_id, proto::Prepare prepare,
             const std::vector<NodeRecord*>& members, absl::Time now)
    : master_id_(master_id), prepare_(std::move(prepare)), began_(now) {
  prepare_.set_one_machine(AddressBook(members).one_machine());
  for (size_t rank = 0; rank < members.size(); ++rank) {
    node_ranks_[members[rank]->id()] = rank;
  }
}

proto::Prepare Round::PrepareFor(NodeId node) const {
  proto::Prepare prepare = prepare_;
  if (node_ranks_.contains(node)) prepare.set_node_rank(node_ranks_.at(node));
  return prepare;
}

std::vector<NodeRecord*> Round::Members(Roster& roster) const {
  std::vector<NodeRecord*> members(node_ranks_.size());
  for (const auto& [id, rank] : node_ranks_) {
    const auto node = roster.find(id);
    if (node == roster.end() || !node->second.eligible() ||
        IsIn(node->second, proto::NodeStatus::ENDED)) {
      return {};
    }
    members[rank] = &node->second;
  }
  return members;
}

bool Round::IsReady(const NodeRecord& node) const {
  return node.connected() && IsIn(node, proto::NodeStatus::READY);
}

bool Round::IsIn(const NodeRecord& node, proto::NodeStatus::Phase phase) const {
  return node.status.master_id() == master_id_ &&
         node.status.round() == number() && node.status.phase() == phase;
}

}  // namespace muster
