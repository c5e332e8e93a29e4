#ifndef WORKER_CORE_CALL_H_
#define WORKER_CORE_CALL_H_

#include <functional>

#include "absl/status/status.h"
#include "worker/core/deadline.h"
#include "worker/core/failure.h"

namespace muster::worker {

// Makes a cudaStream_t wait for a call.
using StreamOrderer = std::function<absl::Status(void* stream)>;

// What bounds one call. Every wait ends at the deadline or on the failure.
struct Call {
  Deadline deadline;
  Failure& failure;  // of the job, or the call's cancellation

  // For a call on the GPU: makes our stream wait for the caller's.
  StreamOrderer after_caller;
  // If set, is told once the whole call is on our stream.
  std::function<void(StreamOrderer)> on_launched;
};

}  // namespace muster::worker

#endif  // WORKER_CORE_CALL_H_
