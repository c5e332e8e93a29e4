#ifndef WORKER_CORE_GROUP_MEMBERS_H_
#define WORKER_CORE_GROUP_MEMBERS_H_

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "common/rank_set.h"

namespace muster::worker {

// The ranks of a group, in order. A "position" counts within the group, and a
// "rank" within the job.
class GroupMembers {
 public:
  // `id` is the same on all members, and differs from every other group's.
  GroupMembers(uint64_t id, std::vector<int> ranks, int own_rank)
      : id_(id), ranks_(std::move(ranks)), own_rank_(own_rank) {
    for (const int rank : ranks_) by_rank_.emplace_back(rank, by_rank_.size());
    std::ranges::sort(by_rank_);
    std::vector<int> sorted = ranks_;
    std::ranges::sort(sorted);
    encoded_ = RankSet::Of(sorted).Encode();
  }

  uint64_t id() const { return id_; }
  const std::vector<int>& ranks() const { return ranks_; }
  const std::vector<uint32_t>& encoded() const { return encoded_; }
  int size() const { return static_cast<int>(ranks_.size()); }

  int own_rank() const { return own_rank_; }
  int own_position() const { return PositionOf(own_rank_); }

  // -1 for a rank that is not a member.
  int PositionOf(int rank) const {
    const auto found = std::ranges::lower_bound(by_rank_, std::pair(rank, 0));
    return found != by_rank_.end() && found->first == rank ? found->second : -1;
  }

  // From one value for each member by rank, as a meeting returns them, to one
  // for each position.
  template <typename T>
  std::vector<T> ByPosition(std::vector<T> by_rank) const {
    std::vector<T> result(ranks_.size());
    for (size_t i = 0; i < std::min(by_rank.size(), result.size()); ++i) {
      result[by_rank_[i].second] = std::move(by_rank[i]);
    }
    return result;
  }

 private:
  uint64_t id_;
  std::vector<int> ranks_;
  int own_rank_;
  std::vector<std::pair<int, int>> by_rank_;  // each with its position
  std::vector<uint32_t> encoded_;
};

}  // namespace muster::worker

#endif  // WORKER_CORE_GROUP_MEMBERS_H_
