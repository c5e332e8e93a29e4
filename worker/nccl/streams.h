// Ordering between CUDA streams, and staying out of a CUDA graph's capture.
#ifndef WORKER_NCCL_STREAMS_H_
#define WORKER_NCCL_STREAMS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "worker/nccl/libraries.h"

namespace muster::worker {

// Makes `device` this thread's current one.
absl::Status SelectDevice(const CudaLibrary& cuda, int device);

// Returns InvalidArgument if using `stream` would touch a capture.
absl::Status CheckNotCapturing(const CudaLibrary& cuda, void* stream);

// In this scope, this thread's queries and allocations do not end a capture
// that the program has under way on some other stream.
class IgnoringCaptures {
 public:
  explicit IgnoringCaptures(const CudaLibrary& cuda) : cuda_(cuda) {
    cuda_.exchange_capture_mode(&mode_);
  }
  IgnoringCaptures(const IgnoringCaptures&) = delete;
  IgnoringCaptures& operator=(const IgnoringCaptures&) = delete;
  ~IgnoringCaptures() { cuda_.exchange_capture_mode(&mode_); }

 private:
  const CudaLibrary& cuda_;
  cuda::CaptureMode mode_ = cuda::CaptureMode::kRelaxed;
};

// The work that was on a stream at some time. Copies share one CUDA event.
class Event {
 public:
  // `device` must be the current one.
  static absl::StatusOr<Event> Record(const CudaLibrary& cuda, int device,
                                      void* stream);

  // Makes `follower` wait for that work, and the device the current one.
  absl::Status operator()(void* follower) const;

  absl::StatusOr<bool> HasEnded() const;

 private:
  Event(const CudaLibrary& cuda, int device, cuda::Event event)
      : cuda_(&cuda), device_(device), event_(event, cuda.event_destroy) {}

  const CudaLibrary* cuda_;
  int device_;
  std::shared_ptr<CUevent_st> event_;
};

// Interprets the result of a query of a stream or an event.
absl::StatusOr<bool> IsReady(const CudaLibrary& cuda, cuda::Error answer);

}  // namespace muster::worker

#endif  // WORKER_NCCL_STREAMS_H_
