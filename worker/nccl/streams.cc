#include "worker/nccl/streams.h"

#include "common/status_macros.h"

namespace muster::worker {

// The previous device is not restored: on a fresh thread that would be GPU 0,
// and selecting it would give every rank a context there.
absl::Status SelectDevice(const CudaLibrary& cuda, int device) {
  return cuda.Check(cuda.set_device(device), "select this rank's GPU");
}

absl::Status CheckNotCapturing(const CudaLibrary& cuda, void* stream) {
  auto capture = cuda::CaptureStatus::kNone;
  const cuda::Error error =
      cuda.stream_is_capturing(static_cast<cuda::Stream>(stream), &capture);
  // Also clears the error, which the legacy stream gives if it would have to
  // wait for one that captures.
  absl::Status status = cuda.Check(error, "use the stream on this rank's GPU");
  if (error != cuda::Error::kStreamCaptureImplicit &&
      capture == cuda::CaptureStatus::kNone) {
    return status;
  }
  return absl::InvalidArgumentError(
      "The stream is capturing a CUDA graph, and muster's calls cannot be "
      "captured. Make the call before or after the capture.");
}

absl::StatusOr<Event> Event::Record(const CudaLibrary& cuda, int device,
                                    void* stream) {
  cuda::Event created = nullptr;
  RETURN_IF_ERROR(cuda.Check(
      cuda.event_create_with_flags(&created, cuda::kEventDisableTiming),
      "create an event"));
  Event event(cuda, device, created);
  RETURN_IF_ERROR(
      cuda.Check(cuda.event_record(created, static_cast<cuda::Stream>(stream)),
                 "use the stream on this rank's GPU"));
  return event;
}

absl::Status Event::operator()(void* follower) const {
  RETURN_IF_ERROR(SelectDevice(*cuda_, device_));
  RETURN_IF_ERROR(CheckNotCapturing(*cuda_, follower));
  return cuda_->Check(cuda_->stream_wait_event(
                          static_cast<cuda::Stream>(follower), event_.get(), 0),
                      "make one stream wait for another");
}

absl::StatusOr<bool> Event::HasEnded() const {
  return IsReady(*cuda_, cuda_->event_query(event_.get()));
}

absl::StatusOr<bool> IsReady(const CudaLibrary& cuda, cuda::Error answer) {
  if (answer == cuda::Error::kNotReady) return false;
  RETURN_IF_ERROR(cuda.Check(answer, "finish its work"));
  return true;
}

}  // namespace muster::worker
