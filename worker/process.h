// The one job that a process is in, and what becomes of it at exit and fork.
// Everything here is thread-safe.
#ifndef WORKER_PROCESS_H_
#define WORKER_PROCESS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "common/environment.h"
#include "worker/call_log.h"
#include "worker/collectives/groups.h"
#include "worker/core/call.h"
#include "worker/core/job.h"

namespace muster::worker {

// The state of a process that is in a job, from init to finalize.
struct Membership {
  Job& job;
  Groups groups{job};
  Milliseconds timeout{};
  bool checks = false;           // $MUSTER_CHECK
  std::shared_ptr<CallLog> log;  // null unless the agent gets reports
};

absl::Status Init(const Environment& environment, const Call& call);
// Beyond the call's deadline, it waits until `deliver_by` for data that NCCL
// may still hold.
absl::Status Finalize(const Call& call, Clock::time_point deliver_by);
absl::Status Abandon();

inline constexpr Milliseconds kFinalizeTimeout = std::chrono::seconds(10);

// Leaving the job waits until no copy of the result is left, and sets the job's
// failure if that takes too long. Returns FailedPrecondition outside a job.
absl::StatusOr<std::shared_ptr<Membership>> CurrentMembership();

// Registers our exit handler again, once CUDA or NCCL has started. Exit
// handlers run newest first, and ours must run while those two still work.
void RenewExitHandler();

}  // namespace muster::worker

#endif  // WORKER_PROCESS_H_
