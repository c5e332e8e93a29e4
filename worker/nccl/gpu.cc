#include "worker/nccl/gpu.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/cuda_uuids.h"
#include "common/status_macros.h"

namespace muster::worker {
namespace {

constexpr size_t kSmallestScratch = size_t{64} << 10;
constexpr size_t kLargestScratchKept = size_t{64} << 20;

}  // namespace

absl::StatusOr<int> ChooseDevice(int wanted) {
  ASSIGN_OR_RETURN(const CudaLibrary* cuda, LoadCuda());
  int count = 0;
  const cuda::Error error = cuda->get_device_count(&count);
  RETURN_IF_ERROR(
      cuda->Check(error, error == cuda::Error::kInsufficientDriver
                             ? "find a GPU, as the driver is missing or too old"
                             : "find a GPU"));
  if (count == 1) return 0;
  if (wanted < count) return wanted;
  return absl::UnavailableError(absl::StrFormat(
      "This rank needs GPU %d, but only %d are visible. Start fewer workers on "
      "the node, and on others that share its machine, or check "
      "CUDA_VISIBLE_DEVICES.",
      wanted, count));
}

Gpu::Gpu(const CudaLibrary& cuda, int device)
    : cuda_(cuda),
      device_(device),
      on_device_{cuda.malloc, cuda.free},
      pinned_{cuda.malloc_host, cuda.free_host} {}

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::Open(int device) {
  ASSIGN_OR_RETURN(const CudaLibrary* cuda, LoadCuda());
  std::unique_ptr<Gpu> gpu(new Gpu(*cuda, device));
  RETURN_IF_ERROR(gpu->MakeCurrent());
  RETURN_IF_ERROR(cuda->Check(
      cuda->stream_create_with_flags(&gpu->stream_, cuda::kStreamNonBlocking),
      "create a stream"));
  return gpu;
}

Gpu::~Gpu() {
  if (!MakeCurrent().ok()) return;
  FreeScratch().IgnoreError();
  if (stream_ != nullptr) cuda_.stream_destroy(stream_);
}

absl::Status Gpu::MakeCurrent() { return SelectDevice(cuda_, device_); }

absl::StatusOr<std::string> Gpu::Uuid() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> uuids, CudaUuids());
  return uuids.at(device_);
}

absl::Status Gpu::CheckMemory(ConstBytes bytes) {
  if (bytes.empty()) return absl::OkStatus();
  cuda::PointerAttributes found;
  RETURN_IF_ERROR(cuda_.Check(
      cuda_.pointer_get_attributes(&found, bytes.data()), "inspect a buffer"));
  if (found.type == cuda::MemoryType::kManaged) return absl::OkStatus();
  if (found.type != cuda::MemoryType::kDevice) {
    return absl::InvalidArgumentError(
        "A buffer is marked MUSTER_GPU, but is not in GPU memory.");
  }
  if (found.device != device_) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "A buffer is on GPU %d, but this rank uses GPU %d. Allocate it on the "
        "one that muster_device() names.",
        found.device, device_));
  }
  return absl::OkStatus();
}

absl::Status Gpu::Copy(ConstBytes from, Bytes to, cuda::MemcpyKind kind) {
  if (from.empty()) return absl::OkStatus();
  return cuda_.Check(
      cuda_.memcpy_async(to.data(), from.data(), from.size(), kind, stream_),
      "copy a buffer");
}

absl::StatusOr<Event> Gpu::Mark() const {
  return Event::Record(cuda_, device_, stream_);
}

absl::StatusOr<bool> Gpu::Idle() {
  return IsReady(cuda_, cuda_.stream_query(stream_));
}

absl::StatusOr<Bytes> Gpu::DeviceScratch(size_t size) {
  return Reserve(on_device_, size);
}

absl::StatusOr<Bytes> Gpu::PinnedScratch(size_t size) {
  return Reserve(pinned_, size);
}

bool Gpu::ScratchIsTooLargeToKeep() const {
  return on_device_.size > kLargestScratchKept;
}

absl::Status Gpu::FreeScratch() {
  absl::Status status = Release(on_device_);
  status.Update(Release(pinned_));
  return status;
}

absl::Status Gpu::Release(Scratch& scratch) {
  scratch.size = 0;
  void* old = std::exchange(scratch.data, nullptr);
  if (old == nullptr) return absl::OkStatus();
  return cuda_.Check(scratch.release(old), "free scratch memory");
}

absl::StatusOr<Bytes> Gpu::Reserve(Scratch& scratch, size_t size) {
  if (size > scratch.size) {
    // Growing is slow, so double while that is cheap.
    const size_t capacity = std::max(
        size,
        std::clamp(std::bit_ceil(size), kSmallestScratch, kLargestScratchKept));
    RETURN_IF_ERROR(Release(scratch));
    void* data = nullptr;
    RETURN_IF_ERROR(cuda_.Check(scratch.allocate(&data, capacity),
                                "allocate scratch memory"));
    scratch.data = data;
    scratch.size = capacity;
  }
  return Bytes(static_cast<std::byte*>(scratch.data), size);
}

}  // namespace muster::worker
