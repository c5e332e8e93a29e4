#ifndef WORKER_NCCL_BACKEND_H_
#define WORKER_NCCL_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "worker/core/backend.h"
#include "worker/core/job.h"

namespace muster::worker {

// The back end for GPU memory. All members call this together; `members` must
// outlive the result.
absl::StatusOr<std::unique_ptr<Backend>> ConnectNccl(
    Job& job, const GroupMembers& members, const Call& call);

}  // namespace muster::worker

#endif  // WORKER_NCCL_BACKEND_H_
