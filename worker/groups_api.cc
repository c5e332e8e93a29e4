// The groups of muster/collectives.h.
#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "common/status_macros.h"
#include "muster/muster.h"
#include "worker/group_call.h"

namespace muster::worker {
namespace {

absl::Status Inspect(
    muster_group handle,
    absl::FunctionRef<absl::Status(const GroupMembers&)> look) {
  ASSIGN_OR_RETURN(const auto membership, CurrentMembership());
  ASSIGN_OR_RETURN(const auto group, membership->groups.Find(handle));
  return look(group->members());
}

int GroupNumber(muster_group handle, int (GroupMembers::*number)() const) {
  int result = -1;
  Inspect(handle, [&](const GroupMembers& members) {
    result = (members.*number)();
    return absl::OkStatus();
  }).IgnoreError();
  return result;
}

}  // namespace

extern "C" {

muster_code muster_group_new(const int* ranks, size_t count,
                             muster_group* group) {
  return Guarded(__func__, [&] {
    if (group == nullptr)
      return Invalid("The pointer to the new group is NULL.");
    ASSIGN_OR_RETURN(const auto membership, CurrentMembership());
    if (ranks == nullptr) count = 0;
    ASSIGN_OR_RETURN(
        *group, membership->groups.Add(std::vector<int>(ranks, ranks + count)));
    return absl::OkStatus();
  });
}

muster_code muster_group_split(muster_group parent, int color, int key,
                               muster_group* group,
                               const muster_options* options) {
  return WithOptions(__func__, options, [&](const CallOptions& checked) {
    if (group == nullptr)
      return Invalid("The pointer to the new group is NULL.");
    ASSIGN_OR_RETURN(GroupCall on_parent, GroupCall::On(parent, checked));
    return on_parent.RunOnHost(
        {"split"}, [=](Group& whole, Groups& groups, const Call& call) {
          ASSIGN_OR_RETURN(std::optional<GroupMembers> members,
                           whole.Split(color, key, call));
          *group = members ? groups.Add(*std::move(members)) : 0;
          return absl::OkStatus();
        });
  });
}

int muster_group_size(muster_group group) {
  return GroupNumber(group, &GroupMembers::size);
}

int muster_group_rank(muster_group group) {
  return GroupNumber(group, &GroupMembers::own_position);
}

muster_code muster_group_ranks(muster_group group, int* ranks, size_t count) {
  return Guarded(__func__, [&] {
    return Inspect(group, [&](const GroupMembers& members) {
      if (ranks == nullptr || count != members.ranks().size()) {
        return Invalid("The group has %d ranks. Pass an array of that size.",
                       members.size());
      }
      std::ranges::copy(members.ranks(), ranks);
      return absl::OkStatus();
    });
  });
}

muster_code muster_group_free(muster_group group,
                              const muster_options* options) {
  return WithOptions(__func__, options, [&](const CallOptions& checked) {
    ASSIGN_OR_RETURN(const auto membership, CurrentMembership());
    ASSIGN_OR_RETURN(const auto freed, membership->groups.Remove(group));
    const auto close = [&](muster_memory memory) {
      // NCCL's close may wait for the other members, and would hold up later
      // calls meanwhile, so it gets a short timeout.
      CallOptions bounded = checked;
      if (memory == MUSTER_GPU) bounded.timeout = kFinalizeTimeout;
      return WorkInJob(membership, bounded,
                       {[=, &groups = membership->groups](const Call& call) {
                         groups.Close(*freed, memory, call);
                         return absl::OkStatus();
                       }});
    };
    // Not waited for, as that queue may be busy with other groups.
    membership->groups.gpu_queue().Enqueue(close(MUSTER_GPU));
    return Perform(checked, freed->queue(), close(MUSTER_HOST));
  });
}

muster_code muster_barrier(muster_group group, const muster_options* options) {
  return WithOptions(__func__, options, [&](const CallOptions& checked) {
    ASSIGN_OR_RETURN(GroupCall on_group, GroupCall::On(group, checked));
    return on_group.RunOnHost({"barrier"},
                              [](Group& ranks, Groups&, const Call& call) {
                                return ranks.Barrier(call);
                              });
  });
}

}  // extern "C"

}  // namespace muster::worker
