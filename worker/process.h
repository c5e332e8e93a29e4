// The one job that a process is in, and what becomes of it at exit and fork.
// Everything here is thread-safe.
#ifndef WORKER_PROCESS_H_
#define WORKER_PROCESS_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "muster/muster.h"
#include "worker/core/deadline.h"
#include "worker/group.h"

namespace muster::worker {

// muster_options, checked.
struct CallOptions {
  std::optional<Milliseconds> timeout;
  void* stream = nullptr;
};

absl::Status Init(const CallOptions& options);
absl::Status Finalize(const CallOptions& options);
absl::Status Abandon();

// `field` of this process's placement, or -1 outside a job.
int PlacementField(int Placement::* field);

absl::StatusOr<int> Device();

// Runs one collective. Returns FailedPrecondition outside a job, or while
// another thread is in one.
absl::Status WithGroup(
    muster_group group, const CallOptions& options,
    absl::FunctionRef<absl::Status(Group&, const Call&)> collective);

}  // namespace muster::worker

#endif  // WORKER_PROCESS_H_
