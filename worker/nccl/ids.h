// How the members of a group get the NCCL ids of their communicator.
#ifndef WORKER_NCCL_IDS_H_
#define WORKER_NCCL_IDS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/core/job.h"
#include "worker/nccl/libraries.h"

namespace muster::worker {

// Puts a fresh id in the meeting, if this rank is among those that make one.
absl::Status OfferId(const NcclLibrary& nccl, const Job& job,
                     const GroupMembers& members, Meeting& meeting);

// From the meeting's values, which lack the zeros at an id's end.
absl::StatusOr<std::vector<nccl::UniqueId>> ReadIds(
    const NcclLibrary& nccl, const std::vector<std::string>& values);

}  // namespace muster::worker

#endif  // WORKER_NCCL_IDS_H_
