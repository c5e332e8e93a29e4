#include "launcher/core/master/voter_sets.h"

#include <algorithm>
#include <utility>

#include "launcher/core/kv/key_transfer.h"
#include "launcher/core/master/placement.h"

namespace muster {
namespace {

auto Order(const proto::VoterSet& voter_set) {
  return std::pair(voter_set.epoch(), voter_set.master_id());
}

bool HasMajority(const proto::VoterSet& voter_set,
                 const std::function<bool(NodeId)>& votes) {
  int voters = 0;
  int ayes = 0;
  bool first_agrees = false;
  for (const proto::VoterSet::Voter& voter : voter_set.voters()) {
    if (voter.departed()) continue;
    const bool aye = votes(voter.node_id());
    if (voters++ == 0) first_agrees = aye;
    ayes += aye ? 1 : 0;
  }
  return voters == 0 || 2 * ayes > voters ||
         (2 * ayes == voters && first_agrees);
}

}  // namespace

bool VoterSets::Merge(const VoterSetList& known) {
  bool news = false;
  for (const proto::VoterSet& voter_set : known) {
    if (std::cmp_greater(voter_set.voters_size(), kMaxVoters)) continue;
    highest_epoch_ = std::max(highest_epoch_, voter_set.epoch());
    const auto same = std::ranges::find(list_, Order(voter_set), Order);
    const bool superseded = !list_.empty() && list_.front().started() &&
                            voter_set.epoch() <= list_.front().epoch();
    const bool same_set = same != list_.end();
    if (same_set) {
      same->set_started(same->started() || voter_set.started());
    } else if (!superseded && voter_set.master_id() != master_id_) {
      // One of our own that is not in the list was withdrawn.
      list_.push_back(voter_set);
      news = true;
    }
    for (const proto::VoterSet::Voter& voter : voter_set.voters()) {
      if (voter.departed()) MarkDeparted(voter.node_id());
    }
    if (same_set || !superseded) NeedKeys(voter_set.keys_needed());
    DropSuperseded();
  }
  return news;
}

std::vector<NodeRecord*> VoterSets::Choose(std::vector<NodeRecord*> members,
                                           NodeId host) {
  std::ranges::stable_partition(
      members, [host](const NodeRecord* node) { return node->id() == host; });
  std::vector<NodeRecord*> voters(std::min(members.size(), kMaxVoters));
  for (size_t i = 0; i < voters.size(); ++i) {
    // Spread out, so that one rack is not a majority.
    voters[i] = members[i * members.size() / voters.size()];
  }
  return voters;
}

void VoterSets::Propose(const std::vector<NodeRecord*>& members, NodeId host) {
  const AddressBook addresses(members);
  const int64_t origin_us = list_.empty() ? origin_us_ : origin();
  proto::VoterSet& set = list_.emplace_back();
  set.set_origin_us(origin_us);
  set.set_epoch(++highest_epoch_);
  set.set_master_id(master_id_);
  for (const NodeRecord* node : Choose(members, host)) {
    proto::VoterSet::Voter& voter = *set.add_voters();
    voter.set_node_id(node->id());
    voter.set_host(node->hello.host());
    voter.mutable_standby()->set_host(addresses.Of(*node));
    voter.mutable_standby()->set_port(node->hello.standby_port());
  }
}

void VoterSets::Start() {
  list_.back().set_started(true);
  DropSuperseded();
}

void VoterSets::Withdraw() {
  // The job's first voter set stays: with no earlier one to outvote it, its
  // nodes could take over on their own.
  if (list_.empty()) return;
  list_.erase(std::remove_if(list_.begin() + 1, list_.end(),
                             [this](const proto::VoterSet& voter_set) {
                               return voter_set.master_id() == master_id_;
                             }),
              list_.end());
}

void VoterSets::MarkDeparted(NodeId node) {
  for (proto::VoterSet& voter_set : list_) {
    for (proto::VoterSet::Voter& voter : *voter_set.mutable_voters()) {
      if (voter.node_id() == node) voter.set_departed(true);
    }
  }
}

void VoterSets::NeedKeys(const proto::KeysVersion& version) {
  if (IsOlder(keys_needed(), version) && !list_.empty())
    *list_.front().mutable_keys_needed() = version;
}

proto::KeysVersion VoterSets::keys_needed() const {
  proto::KeysVersion latest;
  for (const proto::VoterSet& voter_set : list_)
    latest = std::max(latest, voter_set.keys_needed(), IsOlder);
  return latest;
}

bool VoterSets::HasQuorum(const std::function<bool(NodeId)>& votes) const {
  return std::ranges::all_of(list_, [&](const proto::VoterSet& voter_set) {
    return HasMajority(voter_set, votes);
  });
}

absl::Time VoterSets::QuorumTime(const Roster& roster) const {
  const auto last_vote = [&](NodeId id) {
    const auto node = roster.find(id);
    return node == roster.end() ? absl::InfinitePast() : node->second.last_vote;
  };
  absl::Time latest = absl::InfinitePast();
  const auto consider = [&](absl::Time time) {
    if (time > latest &&
        HasQuorum([&](NodeId id) { return last_vote(id) >= time; })) {
      latest = time;
    }
  };
  consider(absl::InfiniteFuture());
  for (const proto::VoterSet& voter_set : list_) {
    for (const proto::VoterSet::Voter& voter : voter_set.voters()) {
      consider(last_vote(voter.node_id()));
    }
  }
  return latest;
}

void VoterSets::DropSuperseded() {
  std::ranges::sort(list_, {}, Order);
  const auto started =
      std::find_if(list_.rbegin(), list_.rend(),
                   [](const proto::VoterSet& c) { return c.started(); });
  if (started == list_.rend()) return;
  const auto key = Order(*started);
  std::erase_if(list_, [&](const proto::VoterSet& voter_set) {
    return voter_set.epoch() <= key.first && Order(voter_set) != key;
  });
}

}  // namespace muster
