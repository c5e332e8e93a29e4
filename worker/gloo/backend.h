#ifndef WORKER_GLOO_BACKEND_H_
#define WORKER_GLOO_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "worker/core/backend.h"
#include "worker/core/job.h"

namespace muster::worker {

// The back end for host memory. All members of a group of two or more call this
// together; `members` must outlive the result. A build without Gloo returns
// Unavailable at once.
absl::StatusOr<std::unique_ptr<Backend>> ConnectGloo(
    Job& job, const GroupMembers& members, const Call& call);

}  // namespace muster::worker

#endif  // WORKER_GLOO_BACKEND_H_
