// Waiting for what has no event: NCCL, and the calls that are on the GPU.
#ifndef WORKER_CORE_POLLING_H_
#define WORKER_CORE_POLLING_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "worker/core/call.h"

namespace muster::worker {

// How long to sleep in a wait that began at `start`: not at all in a short one,
// and for a small share of a long one.
Clock::duration PauseSince(Clock::time_point start);
void Pause(Clock::time_point start);

// The error of a call whose deadline passed before its turn came.
absl::Status StillQueued(const Deadline& deadline);

// Polls the queue's earlier calls until `done` returns true.
absl::Status AwaitTurn(const Call& call, absl::FunctionRef<bool()> done);

// Polls the queue's earlier calls until all have ended.
absl::Status AwaitEarlier(const Call& call);

}  // namespace muster::worker

#endif  // WORKER_CORE_POLLING_H_
