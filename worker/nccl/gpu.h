#ifndef WORKER_NCCL_GPU_H_
#define WORKER_NCCL_GPU_H_

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "worker/core/backend.h"
#include "worker/nccl/libraries.h"
#include "worker/nccl/streams.h"

namespace muster::worker {

// The index of the GPU for a rank that was given `wanted`. Where just one is
// visible, a scheduler has already chosen, and that one is used.
absl::StatusOr<int> ChooseDevice(int wanted);

// One GPU, with a private stream and scratch memory. Not thread-safe. Nothing
// here waits for the stream, but freeing memory may wait for the whole device,
// so destroy it and let scratch memory grow only while the stream is idle.
class Gpu {
 public:
  static absl::StatusOr<std::unique_ptr<Gpu>> Open(int device);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  // Must precede the calls below on each thread.
  absl::Status MakeCurrent();

  absl::StatusOr<std::string> Uuid() const;

  // Whether `bytes` start in this GPU's memory, or in managed memory.
  absl::Status CheckMemory(ConstBytes bytes);

  const CudaLibrary& cuda() const { return cuda_; }
  int device() const { return device_; }
  cuda::Stream stream() const { return stream_; }

  // Puts a copy on the stream. Host memory must be pinned.
  absl::Status Copy(ConstBytes from, Bytes to, cuda::MemcpyKind kind);

  // The work that is on the stream now.
  absl::StatusOr<Event> Mark() const;

  // Whether all work on the stream is complete.
  absl::StatusOr<bool> Idle();

  // Each is valid until it is asked for again.
  absl::StatusOr<Bytes> DeviceScratch(size_t size);
  absl::StatusOr<Bytes> PinnedScratch(size_t size);
  size_t device_scratch_size() const { return on_device_.size; }
  bool ScratchIsTooLargeToKeep() const;
  absl::Status FreeScratch();

 private:
  struct Scratch {
    cuda::MallocFn* allocate;
    cuda::FreeFn* release;
    void* data = nullptr;
    size_t size = 0;
  };

  Gpu(const CudaLibrary& cuda, int device);
  absl::StatusOr<Bytes> Reserve(Scratch& scratch, size_t size);
  absl::Status Release(Scratch& scratch);

  const CudaLibrary& cuda_;
  const int device_;
  cuda::Stream stream_ = nullptr;
  Scratch on_device_;
  Scratch pinned_;
};

}  // namespace muster::worker

#endif  // WORKER_NCCL_GPU_H_
