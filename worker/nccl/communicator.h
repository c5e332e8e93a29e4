#ifndef WORKER_NCCL_COMMUNICATOR_H_
#define WORKER_NCCL_COMMUNICATOR_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "worker/core/backend.h"
#include "worker/core/job.h"
#include "worker/nccl/gpu.h"
#include "worker/nccl/libraries.h"
#include "worker/nccl/watchdog.h"

namespace muster::worker {

// The life of a non-blocking NCCL communicator over a team.
//
// NCCL has no timeouts and need not notice a dead peer, so every wait here
// polls NCCL's state, the call's deadline and its failure together. One thread
// uses it at a time.
class Communicator {
 public:
  // All members call this together. If one has no GPU or NCCL, all fail. `team`
  // must outlive the result.
  static absl::StatusOr<std::unique_ptr<Communicator>> Connect(
      Job& job, const Team& team, const Call& call);

  // Aborts, unless closed.
  ~Communicator();

  // Runs one operation after the work on the caller's stream, and waits for it.
  // On an error it aborts the communicator, so that the GPU lets go of every
  // buffer. `work` may use the calls below.
  absl::Status Run(const Call& call, absl::FunctionRef<absl::Status()> work);

  // Takes the result of an NCCL call, and waits until that call's work is on
  // the stream. Until then, neither stream nor communicator may be used.
  absl::Status Launched(nccl::Result result, const char* action);

  // Waits until the stream is idle.
  absl::Status Finish();

  void Close(const Call& call);

  const NcclLibrary& nccl() const { return *nccl_; }
  nccl::Comm handle() const { return comm_; }
  Gpu& gpu() { return *gpu_; }
  const Team& team() const { return team_; }

 private:
  Communicator(const Team& team, Milliseconds grace);

  // Runs `steps` as part of `call`, under the watchdog.
  absl::Status Watched(const Call& call,
                       absl::FunctionRef<absl::Status()> steps);
  absl::Status Prepare(const Job& job, Meeting& meeting);
  absl::Status Init(const std::vector<std::string>& ids);
  absl::Status Launch(absl::FunctionRef<absl::Status()> work);

  // Polls until NCCL has no call in progress and `done` is true.
  absl::Status Await(const char* action,
                     absl::FunctionRef<absl::StatusOr<bool>()> done);

  void Abort();
  // On an error, aborts, and returns the best account of what went wrong.
  absl::Status AbortOnError(absl::Status status);
  void Release(const Deadline& deadline);

  const Team& team_;
  const Call* call_ = nullptr;  // within Watched
  const NcclLibrary* nccl_ = nullptr;
  std::unique_ptr<Gpu> gpu_;
  nccl::Comm comm_ = nullptr;
  Watchdog watchdog_;
};

}  // namespace muster::worker

#endif  // WORKER_NCCL_COMMUNICATOR_H_
