#ifndef WORKER_CORE_CALL_H_
#define WORKER_CORE_CALL_H_

#include <functional>
#include <optional>

#include "absl/status/status.h"
#include "worker/core/deadline.h"
#include "worker/core/failure.h"

namespace muster::worker {

// Makes a cudaStream_t wait for a call.
using StreamOrderer = std::function<absl::Status(void* stream)>;

// Polls a call that is on the GPU. Returns its result once it has ended.
using Completion = std::function<std::optional<absl::Status>()>;

// What bounds one call. Every wait ends at the deadline or on the failure.
struct Call {
  Deadline deadline;
  Failure& failure;  // of the job, or the call's cancellation

  // The rest is for calls on the GPU, and may be unset.

  // Makes our stream wait for the caller's, and for earlier calls.
  StreamOrderer after_caller;
  // Called once the whole call has been put on our stream.
  std::function<void(StreamOrderer)> on_launched;
  // Lets the call return before its end, so that the next can be launched.
  std::function<void(Completion)> finish_later;
  // Polls the queue's earlier calls that used `finish_later`, and returns
  // whether any is unfinished. Nothing else polls them while this call runs, so
  // every long wait must call it.
  std::function<bool()> poll_earlier;
  // Cancels the calls that our stream may be waiting for.
  std::function<void(const absl::Status&)> cancel_earlier;

  bool PollEarlier() const { return poll_earlier && poll_earlier(); }
};

}  // namespace muster::worker

#endif  // WORKER_CORE_CALL_H_
