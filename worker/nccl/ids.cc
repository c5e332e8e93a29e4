#include "worker/nccl/ids.h"

#include "common/bootstrap.h"
#include "common/status_macros.h"

namespace muster::worker {
namespace {

// An id's listener serves its ranks one by one, which is slow beyond 256 ranks.
absl::StatusOr<int> RanksPerId(const Environment& environment) {
  constexpr char kVariable[] = "MUSTER_RANKS_PER_NCCL_ID";
  return ParseInt(kVariable, Lookup(environment, kVariable).value_or("256"), 1,
                  kMaxWorldSize);
}

// NCCL gives each id a block of positions, the larger blocks first.
bool StartsBlock(int position, int size, int ids) {
  const int smaller = size / ids;
  const int in_larger = size % ids * (smaller + 1);
  return position < in_larger ? position % (smaller + 1) == 0
                              : (position - in_larger) % smaller == 0;
}

}  // namespace

absl::Status OfferId(const NcclLibrary& nccl, const Job& job,
                     const GroupMembers& members, Meeting& meeting) {
  ASSIGN_OR_RETURN(const int ranks_per_id, RanksPerId(job.environment()));
  const int ids = nccl.comm_init_rank_scalable == nullptr
                      ? 1
                      : (members.size() + ranks_per_id - 1) / ranks_per_id;
  if (StartsBlock(members.own_position(), members.size(), ids)) {
    ASSIGN_OR_RETURN(meeting.value, nccl.CreateId());
    // Most of an id is padding, and every node gets all ids.
    while (meeting.value.size() > 1 && meeting.value.back() == '\0')
      meeting.value.pop_back();
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<nccl::UniqueId>> ReadIds(
    const NcclLibrary& nccl, const std::vector<std::string>& values) {
  std::vector<nccl::UniqueId> ids;
  for (const std::string& value : values) {
    if (value.empty() || value.size() > nccl::kUniqueIdBytes) break;
    value.copy(ids.emplace_back().internal, value.size());
  }
  if (ids.empty() || ids.size() != values.size() ||
      (ids.size() > 1 && nccl.comm_init_rank_scalable == nullptr)) {
    return absl::InternalError("The master handed out unusable NCCL ids.");
  }
  return ids;
}

}  // namespace muster::worker
