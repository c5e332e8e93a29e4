#ifndef WORKER_NCCL_COMMUNICATOR_H_
#define WORKER_NCCL_COMMUNICATOR_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "worker/core/backend.h"
#include "worker/core/job.h"
#include "worker/nccl/abort_notice.h"
#include "worker/nccl/gpu.h"
#include "worker/nccl/handle.h"
#include "worker/nccl/libraries.h"
#include "worker/nccl/watchdog.h"

namespace muster::worker {

// The life of a non-blocking NCCL communicator over a group.
//
// NCCL has no timeouts and need not notice a dead peer, so every wait here
// polls NCCL's state, the call's deadline and its failure together. The first
// error aborts the communicator, and so fails every call that is on its stream.
// None of them ends before the GPU has let go of its buffers.
//
// One thread uses it at a time, and that includes its completions.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  // All members call this together. If one has no GPU or NCCL, all fail. `job`
  // and `members` must outlive the result.
  static absl::StatusOr<std::shared_ptr<Communicator>> Connect(
      Job& job, const GroupMembers& members, const Call& call);

  // Aborts, unless closed.
  ~Communicator();

  // As Backend::Run. `work` may use the calls from here to Close.
  absl::Status Run(const Call& call, absl::FunctionRef<absl::Status()> work);

  // Makes NCCL calls, and waits until their work is on the stream.
  absl::Status Launch(const char* action, Handle::Steps steps);

  // Call it before each copy and launch on the stream. Waits if so many are
  // queued that CUDA might block, which would keep this thread from enforcing a
  // deadline.
  absl::Status LimitQueuedSteps();

  // Waits until the stream of gpu() or of a Copier is idle.
  absl::Status Finish(Gpu& which);

  // A further stream with scratch memory of its own, counted from 0.
  absl::StatusOr<Gpu*> Copier(size_t index);

  // Whether a launch may have ended here before its receivers began theirs, so
  // that its data is still in this process.
  void set_may_hold_data(bool may) { may_hold_data_ = may; }

  // As Backend::Close.
  std::shared_ptr<Work> Close(const Call& call);

  const NcclLibrary& nccl() const { return *nccl_; }
  Gpu& gpu() { return *gpus_.front(); }
  const GroupMembers& members() const { return members_; }

 private:
  struct InFlightCall;

  Communicator(const GroupMembers& members, Milliseconds grace);

  // Runs `steps` as part of `call`, under the watchdog.
  absl::Status Watched(const Call& call,
                       absl::FunctionRef<absl::Status()> steps);
  absl::Status Prepare(const Job& job, Meeting& meeting);
  absl::Status Init(const std::vector<std::string>& values);
  absl::Status LaunchCall(absl::FunctionRef<absl::Status()> work);

  // Polls until NCCL has no call in progress and `done` is true.
  absl::Status Await(const char* action,
                     absl::FunctionRef<absl::StatusOr<bool>()> done);
  // Returns NCCL's state if no rank has given up.
  absl::StatusOr<nccl::Result> State(const char* action) const;
  // The call's failure, or else an error if its deadline has passed.
  absl::Status CheckLimits(const Call& call, const char* action) const;

  std::optional<absl::Status> Poll(InFlightCall& launched);
  absl::StatusOr<bool> HasEnded(InFlightCall& launched);

  void Abort(absl::Status cause);
  // Aborts, and returns the root cause if one is known, else `symptom`.
  absl::Status Fail(const Call& call, absl::Status symptom);
  // What a call returns if another one has failed.
  absl::Status FailureOfOther(const Call& call) const;
  // After an abort: whether nothing of ours is left on the GPU.
  bool HasStopped(const Call& call);
  absl::Status StopOnError(absl::Status status);

  const GroupMembers& members_;
  const Call* call_ = nullptr;  // within Watched
  const NcclLibrary* nccl_ = nullptr;
  std::vector<std::unique_ptr<Gpu>> gpus_;  // NCCL's, then the copiers
  std::unique_ptr<Handle> handle_;          // until it is closed
  std::optional<AbortNotice> notice_;       // unless the group is of one
  bool is_launching_ = false;
  bool may_hold_data_ = false;
  uint64_t calls_launched_ = 0;
  uint64_t calls_ended_ = 0;
  uint64_t steps_begun_ = 0;
  uint64_t steps_ended_ = 0;

  absl::Status error_;
  Clock::time_point failed_at_;
  std::shared_ptr<Work> abort_;

  Watchdog watchdog_;
};

}  // namespace muster::worker

#endif  // WORKER_NCCL_COMMUNICATOR_H_
