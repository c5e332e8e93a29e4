#include "launcher/master/councils.h"

#include <algorithm>
#include <utility>

#include "launcher/master/placement.h"

namespace muster {
namespace {

auto Key(const proto::Council& council) {
  return std::pair(council.epoch(), council.master_id());
}

bool HasMajority(const proto::Council& council,
                 const std::function<bool(NodeId)>& votes) {
  int seats = 0;
  int ayes = 0;
  bool first_agrees = false;
  for (const proto::Council::Seat& seat : council.seats()) {
    if (seat.departed()) continue;
    const bool aye = votes(seat.node_id());
    if (seats++ == 0) first_agrees = aye;
    ayes += aye ? 1 : 0;
  }
  return seats == 0 || 2 * ayes > seats || (2 * ayes == seats && first_agrees);
}

}  // namespace

bool Councils::Merge(
    const google::protobuf::RepeatedPtrField<proto::Council>& known) {
  bool news = false;
  for (const proto::Council& council : known) {
    if (std::cmp_greater(council.seats_size(), kMaxSeats)) continue;
    highest_epoch_ = std::max(highest_epoch_, council.epoch());
    const auto same = std::ranges::find(list_, Key(council), Key);
    const bool superseded = !list_.empty() && list_.front().started() &&
                            council.epoch() <= list_.front().epoch();
    if (same != list_.end()) {
      same->set_started(same->started() || council.started());
    } else if (!superseded && council.master_id() != master_id_) {
      // One of our own that is not in the list was withdrawn.
      list_.push_back(council);
      news = true;
    }
    for (const proto::Council::Seat& seat : council.seats()) {
      if (seat.departed()) MarkDeparted(seat.node_id());
    }
    DropSuperseded();
  }
  return news;
}

void Councils::Propose(const std::vector<NodeRecord*>& members, NodeId host) {
  std::vector<NodeRecord*> order = members;
  std::ranges::stable_partition(
      order, [host](const NodeRecord* node) { return node->id() == host; });
  const AddressBook addresses(members);
  proto::Council& council = list_.emplace_back();
  council.set_epoch(++highest_epoch_);
  council.set_master_id(master_id_);
  const size_t seats = std::min(order.size(), kMaxSeats);
  for (size_t i = 0; i < seats; ++i) {
    // Spread out, so that one rack is not a majority.
    const NodeRecord& node = *order[i * order.size() / seats];
    proto::Council::Seat& seat = *council.add_seats();
    seat.set_node_id(node.id());
    seat.mutable_standby()->set_host(addresses.Of(node));
    seat.mutable_standby()->set_port(node.hello.standby_port());
  }
}

void Councils::Start() {
  list_.back().set_started(true);
  DropSuperseded();
}

void Councils::Withdraw() {
  // The job's first council stays: with no earlier one to outvote it, its nodes
  // could take over on their own.
  if (list_.empty()) return;
  list_.erase(std::remove_if(list_.begin() + 1, list_.end(),
                             [this](const proto::Council& council) {
                               return council.master_id() == master_id_;
                             }),
              list_.end());
}

void Councils::MarkDeparted(NodeId node) {
  for (proto::Council& council : list_) {
    for (proto::Council::Seat& seat : *council.mutable_seats()) {
      if (seat.node_id() == node) seat.set_departed(true);
    }
  }
}

bool Councils::HasQuorum(const std::function<bool(NodeId)>& votes) const {
  return std::ranges::all_of(list_, [&](const proto::Council& council) {
    return HasMajority(council, votes);
  });
}

absl::Time Councils::QuorumTime(const Roster& roster) const {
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
  for (const proto::Council& council : list_) {
    for (const proto::Council::Seat& seat : council.seats()) {
      consider(last_vote(seat.node_id()));
    }
  }
  return latest;
}

void Councils::DropSuperseded() {
  std::ranges::sort(list_, {}, Key);
  const auto started =
      std::find_if(list_.rbegin(), list_.rend(),
                   [](const proto::Council& c) { return c.started(); });
  if (started == list_.rend()) return;
  const auto key = Key(*started);
  std::erase_if(list_, [&](const proto::Council& council) {
    return council.epoch() <= key.first && Key(council) != key;
  });
}

}  // namespace muster
