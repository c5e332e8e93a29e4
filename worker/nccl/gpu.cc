#include "worker/nccl/gpu.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"

namespace muster::worker {
namespace {

constexpr size_t kSmallestScratch = size_t{64} << 10;
constexpr size_t kLargestScratchKept = size_t{64} << 20;

}  // namespace

absl::StatusOr<int> ChooseDevice(int wanted) {
  ASSIGN_OR_RETURN(const CudaLibrary* cuda, LoadCuda());
  int count = 0;
  RETURN_IF_ERROR(cuda->Check(cuda->get_device_count(&count), "find a GPU"));
  if (count == 1) return 0;
  if (wanted < count) return wanted;
  return absl::UnavailableError(absl::StrFormat(
      "This rank needs GPU %d, but only %d are visible. Start fewer workers on "
      "the node, or check CUDA_VISIBLE_DEVICES.",
      wanted, count));
}

absl::StatusOr<StreamOrderer> MarkStream(int device, void* stream) {
  ASSIGN_OR_RETURN(const CudaLibrary* cuda, LoadCuda());
  RETURN_IF_ERROR(
      cuda->Check(cuda->set_device(device), "select this rank's GPU"));
  cuda::Event created = nullptr;
  RETURN_IF_ERROR(cuda->Check(
      cuda->event_create_with_flags(&created, cuda::kEventDisableTiming),
      "create an event"));
  const std::shared_ptr<CUevent_st> event(created, cuda->event_destroy);
  RETURN_IF_ERROR(cuda->Check(
      cuda->event_record(event.get(), static_cast<cuda::Stream>(stream)),
      "use the stream on this rank's GPU"));
  return [cuda, device, event](void* follower) {
    RETURN_IF_ERROR(
        cuda->Check(cuda->set_device(device), "select this rank's GPU"));
    return cuda->Check(cuda->stream_wait_event(
                           static_cast<cuda::Stream>(follower), event.get(), 0),
                       "make one stream wait for another");
  };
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
  for (const Scratch& scratch : {on_device_, pinned_}) {
    if (scratch.data != nullptr) scratch.release(scratch.data);
  }
  if (stream_ != nullptr) cuda_.stream_destroy(stream_);
}

// The previous device is not restored: on a fresh thread that would be GPU 0,
// and selecting it would give every rank a context there.
absl::Status Gpu::MakeCurrent() {
  return cuda_.Check(cuda_.set_device(device_), "select this rank's GPU");
}

absl::StatusOr<std::string> Gpu::BusId() {
  std::array<char, 32> id = {};
  RETURN_IF_ERROR(cuda_.Check(
      cuda_.device_get_pci_bus_id(id.data(), id.size() - 1, device_),
      "identify this rank's GPU"));
  return std::string(id.data());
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

absl::StatusOr<bool> Gpu::Idle() {
  const cuda::Error state = cuda_.stream_query(stream_);
  if (state == cuda::Error::kNotReady) return false;
  RETURN_IF_ERROR(cuda_.Check(state, "finish its work"));
  return true;
}

absl::StatusOr<Bytes> Gpu::DeviceScratch(size_t size) {
  return Reserve(on_device_, size);
}

absl::StatusOr<Bytes> Gpu::PinnedScratch(size_t size) {
  return Reserve(pinned_, size);
}

absl::Status Gpu::TrimScratch() {
  return on_device_.size > kLargestScratchKept ? Release(on_device_)
                                               : absl::OkStatus();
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
