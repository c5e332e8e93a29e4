#include "worker/collectives/groups.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>
#include <utility>

#include "common/status_macros.h"
#include "worker/core/hash.h"

namespace muster::worker {
namespace {

// Never reused, so that a handle from before a finalize is refused.
std::atomic<muster_group> last_handle = MUSTER_WORLD;

}  // namespace

Groups::Groups(Job& job) : job_(job) {
  std::vector<int> ranks(job.placement().world_size);
  std::iota(ranks.begin(), ranks.end(), 0);
  by_handle_[MUSTER_WORLD] = std::make_shared<Group>(
      job, GroupMembers(0, std::move(ranks), job.placement().rank));
}

absl::Status Groups::CheckRank(int rank) const {
  const int size = job_.placement().world_size;
  if (rank >= 0 && rank < size) return absl::OkStatus();
  return Invalid("There is no rank %d. Ranks go from 0 to %d.", rank, size - 1);
}

absl::StatusOr<muster_group> Groups::Add(std::vector<int> ranks) {
  if (ranks.empty()) return Invalid("A group needs at least one rank.");
  std::ranges::sort(ranks);
  RETURN_IF_ERROR(CheckRank(ranks.front()));
  RETURN_IF_ERROR(CheckRank(ranks.back()));
  if (const auto twin = std::ranges::adjacent_find(ranks);
      twin != ranks.end()) {
    return Invalid("Rank %d is in the list twice.", *twin);
  }
  std::array<uint64_t, 2> identity = {StableHash(ranks)};
  {
    const std::lock_guard lock(mutex_);
    identity[1] = ++times_made_[identity[0]];
  }
  return Add(GroupMembers(StableHash(identity), std::move(ranks),
                          job_.placement().rank));
}

muster_group Groups::Add(GroupMembers members) {
  const muster_group handle = ++last_handle;
  const std::lock_guard lock(mutex_);
  by_handle_[handle] = std::make_shared<Group>(job_, std::move(members));
  return handle;
}

absl::StatusOr<std::shared_ptr<Group>> Groups::Find(muster_group handle) {
  const std::lock_guard lock(mutex_);
  if (const auto found = by_handle_.find(handle); found != by_handle_.end()) {
    return found->second;
  }
  return Invalid(
      "There is no group %d. Pass MUSTER_WORLD, or a group that was made since "
      "init and has not been freed.",
      handle);
}

absl::StatusOr<std::shared_ptr<Group>> Groups::Remove(muster_group handle) {
  if (handle == MUSTER_WORLD) return Invalid("Only finalize frees the world.");
  ASSIGN_OR_RETURN(std::shared_ptr<Group> group, Find(handle));
  const std::lock_guard lock(mutex_);
  by_handle_.erase(handle);
  return group;
}

absl::StatusOr<std::shared_ptr<Group>> Groups::ForTransfer(
    int src, int dst, muster_memory memory) {
  RETURN_IF_ERROR(CheckRank(src));
  RETURN_IF_ERROR(CheckRank(dst));
  if (src == dst) return Invalid("Rank %d cannot transfer to itself.", src);
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Group>& group = pairs_[{src, dst, memory}];
  if (group == nullptr) {
    group = std::make_shared<Group>(
        job_, GroupMembers(StableHash(std::array<int, 3>{-memory, src, dst}),
                           {src, dst}, job_.placement().rank));
  }
  return group;
}

void Groups::Close(Group& group, muster_memory memory, const Call& call) {
  std::shared_ptr<Work> delivery = group.Close(memory, call);
  const std::lock_guard lock(mutex_);
  if (delivery != nullptr) deliveries_.push_back(std::move(delivery));
  if (memory != MUSTER_GPU) return;
  std::erase_if(checks_, [](const auto& check) {
    return check->Finish()->Wait(Clock::now()).has_value();
  });
  if (auto check = group.TakeBackgroundCheck()) {
    check->Finish();
    checks_.push_back(std::move(check));
  }
}

// Closing may wait for the other members, so all ranks go in one order.
std::vector<std::shared_ptr<Work>> Groups::CloseAll(const Call& call) {
  std::map<uint64_t, Group*> by_id;
  for (const auto& [handle, group] : by_handle_) {
    by_id[group->members().id()] = group.get();
  }
  for (const auto& [ranks, group] : pairs_) {
    by_id[group->members().id()] = group.get();
  }
  for (const auto& [id, group] : by_id) {
    Close(*group, MUSTER_HOST, call);
    Close(*group, MUSTER_GPU, call);
  }
  for (const auto& check : checks_) deliveries_.push_back(check->Finish());
  return std::move(deliveries_);
}

}  // namespace muster::worker
