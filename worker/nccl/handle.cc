#include "worker/nccl/handle.h"

#include <functional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "worker/nccl/cleanups.h"

namespace muster::worker {
namespace {

using Gpus = std::vector<std::unique_ptr<Gpu>>;

std::shared_ptr<Work> Start(
    WorkQueue& queue, const CudaLibrary& cuda, int device,
    std::function<void()> steps, void (*after_cuda)() = [] {}) {
  const auto run = [=, &cuda, steps = std::move(steps)](const Call&) {
    const absl::Cleanup last = after_cuda;
    const IgnoringCaptures ignoring(cuda);
    SelectDevice(cuda, device).IgnoreError();  // NCCL will report it
    steps();
    return absl::OkStatus();
  };
  auto work = std::make_shared<Work>(Task{run}, Deadline(kLongestTimeout));
  queue.Enqueue(work);
  return work;
}

std::shared_ptr<Work> StartCleanup(WorkQueue& queue, const CudaLibrary& cuda,
                                   int device, std::function<void()> steps) {
  BeginGpuCleanup();
  return Start(queue, cuda, device, std::move(steps), EndGpuCleanup);
}

}  // namespace

nccl::Result Handle::Call(Steps steps) {
  // Before 2.27, a call that is in progress lies in its thread's storage. An
  // init may use that for seconds after an abort. Before 2.19, only that thread
  // can abort the call.
  if (is_connected_ && nccl_.version >= nccl::VersionCode(2, 19, 0)) {
    return steps(*comm_);
  }
  nccl::Result result = nccl::Result::kInternalError;
  Start(queue_, cuda_, device_, [&] { result = steps(*comm_); })
      ->Wait()
      .IgnoreError();
  return result;
}

nccl::Result Handle::State() const {
  nccl::Result state = nccl::Result::kInProgress;
  const nccl::Result asked = nccl_.comm_get_async_error(*comm_, &state);
  return asked == nccl::Result::kSuccess ? state : asked;
}

std::shared_ptr<Work> Handle::Abort() {
  return StartCleanup(queue_, cuda_, device_, [&nccl = nccl_, comm = comm_] {
    if (*comm != nullptr) nccl.comm_abort(*comm);
  });
}

std::shared_ptr<Work> Handle::Destroy(Gpus gpus) {
  const auto owned = std::make_shared<Gpus>(std::move(gpus));
  return StartCleanup(queue_, cuda_, device_,
                      [&nccl = nccl_, comm = comm_, owned] {
                        // Free the GPU memory now, while there is no call on
                        // the GPU for the free to wait for.
                        owned->clear();
                        nccl.comm_destroy(*comm);
                      });
}

std::shared_ptr<Work> Handle::Release(Gpus gpus) {
  const auto owned = std::make_shared<Gpus>(std::move(gpus));
  WorkQueue queue;
  return StartCleanup(queue, owned->front()->cuda(), owned->front()->device(),
                      [owned] { owned->clear(); });
}

}  // namespace muster::worker
