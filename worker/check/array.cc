#include "worker/check/array.h"

#include <stdexcept>
#include <string>
#include <thread>

#include "worker/core/copy_bytes.h"

namespace muster::check {

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

Array::Array(muster_memory memory, size_t size) {
  if (memory == MUSTER_GPU) {
    gpu_ = Require(worker::Gpu::Open(Device()));
    bytes_ = Require(gpu_->DeviceScratch(size));
    pinned_ = Require(gpu_->PinnedScratch(size));
  } else {
    host_.resize(size);
    bytes_ = host_;
  }
}

Buffer Array::As(muster_dtype dtype) const {
  return {data(), bytes_.size() / worker::ElementSize(dtype), dtype,
          gpu_ ? MUSTER_GPU : MUSTER_HOST};
}

void Array::Write(std::span<const std::byte> contents) {
  if (contents.size() != bytes_.size()) throw std::length_error("Array::Write");
  Wait();
  worker::CopyBytes(contents, gpu_ ? pinned_ : bytes_);
  if (gpu_) {
    Require(gpu_->Copy(pinned_, bytes_, cuda::MemcpyKind::kHostToDevice));
  }
}

void Array::Wait() {
  const worker::Deadline deadline(std::chrono::minutes(1));
  while (gpu_ && !Require(gpu_->Idle())) {
    if (deadline.Passed()) {
      throw std::runtime_error("A copy to or from the GPU took over a minute.");
    }
    std::this_thread::yield();
  }
}

std::span<const std::byte> Array::Read() {
  if (!gpu_) return bytes_;
  Require(gpu_->Copy(bytes_, pinned_, cuda::MemcpyKind::kDeviceToHost));
  Wait();
  return pinned_;
}

}  // namespace muster::check
