#ifndef WORKER_NCCL_COMMUNICATOR_H_
#define WORKER_NCCL_COMMUNICATOR_H_

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "worker/core/backend.h"
#include "worker/core/job.h"
#include "worker/nccl/gpu.h"
#include "worker/nccl/libraries.h"
#include "worker/nccl/watchdog.h"

namespace muster::worker {

// The life of a non-blocking NCCL communicator over all ranks of a job.
//
// NCCL has no timeouts and need not notice a dead peer, so every wait here
// polls NCCL's state, the deadline and the job's failure together. One thread
// uses it at a time.
class Communicator {
 public:
  // All ranks call this together. If one has no GPU or NCCL, all fail.
  static absl::StatusOr<std::unique_ptr<Communicator>> Connect(
      Job& job, const Deadline& deadline);

  // Aborts, unless closed.
  ~Communicator();

  // Runs one operation after the work on the caller's stream, and waits for it.
  // On an error it aborts the communicator, so that the GPU lets go of every
  // buffer. `work` may use the calls below.
  absl::Status Run(const Call& call, absl::FunctionRef<absl::Status()> work);

  // Takes the result of an NCCL call, and waits until that call's work is on
  // the stream. Until then, neither stream nor communicator may be used.
  absl::Status Launched(nccl::Result result, const char* action,
                        const Deadline& deadline);

  // Waits until the stream is idle.
  absl::Status Finish(const Deadline& deadline);

  void Close(const Deadline& deadline);

  const NcclLibrary& nccl() const { return *nccl_; }
  nccl::Comm handle() const { return comm_; }
  Gpu& gpu() { return *gpu_; }
  int rank() const { return job_.placement().rank; }

 private:
  Communicator(Job& job, Milliseconds grace);

  absl::Status Prepare(Meeting& meeting);
  absl::Status Init(const std::string& id, const Deadline& deadline);

  // Polls until NCCL has no call in progress and `done` is true.
  absl::Status Await(const char* action, const Deadline& deadline,
                     absl::FunctionRef<absl::StatusOr<bool>()> done);

  void Abort();
  // Aborts, and returns the best account of what went wrong.
  absl::Status Fail(absl::Status error);
  void Release(const Deadline& deadline);

  Job& job_;
  const NcclLibrary* nccl_ = nullptr;
  std::unique_ptr<Gpu> gpu_;
  nccl::Comm comm_ = nullptr;
  Watchdog watchdog_;
  const Failure::Listener listener_;
};

}  // namespace muster::worker

#endif  // WORKER_NCCL_COMMUNICATOR_H_
