#ifndef WORKER_NCCL_HANDLE_H_
#define WORKER_NCCL_HANDLE_H_

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "worker/core/work_queue.h"
#include "worker/nccl/gpu.h"
#include "worker/nccl/libraries.h"

namespace muster::worker {

// An ncclComm_t, and a thread for the NCCL calls that must not run on the
// caller's. One thread uses it at a time.
class Handle {
 public:
  using Steps = absl::FunctionRef<nccl::Result(nccl::Comm&)>;

  Handle(const NcclLibrary& nccl, const Gpu& gpu)
      : nccl_(nccl), cuda_(gpu.cuda()), device_(gpu.device()) {}

  // Makes calls that may leave the communicator in progress.
  nccl::Result Call(Steps steps);

  void MarkConnected() { is_connected_ = true; }

  // Success, "in progress", or the communicator's error.
  nccl::Result State() const;

  // Each is the last call, and goes on in the background: NCCL waits for the
  // node's other ranks to do likewise. An abort first stops the kernels, and a
  // destroy first destroys `gpus` and delivers what has been sent.
  std::shared_ptr<Work> Abort();
  std::shared_ptr<Work> Destroy(std::vector<std::unique_ptr<Gpu>> gpus);

  // Destroys `gpus` in the background, as that may wait for the program's
  // kernels.
  static std::shared_ptr<Work> Release(std::vector<std::unique_ptr<Gpu>> gpus);

 private:
  const NcclLibrary& nccl_;
  const CudaLibrary& cuda_;
  const int device_;
  // On the heap: before 2.18, NCCL keeps reading this variable until init has
  // ended or been aborted.
  const std::shared_ptr<nccl::Comm> comm_ = std::make_shared<nccl::Comm>();
  bool is_connected_ = false;
  WorkQueue queue_;
};

}  // namespace muster::worker

#endif  // WORKER_NCCL_HANDLE_H_
