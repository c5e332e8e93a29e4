#ifndef WORKER_CHECK_ARRAY_H_
#define WORKER_CHECK_ARRAY_H_

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/muster.hpp"
#include "worker/nccl/gpu.h"

namespace muster::check {

// Throws unless `status` is OK.
void Require(const absl::Status& status);

template <typename T>
T Require(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

// Memory on the host or on this rank's GPU, to hand to a collective. Throws if
// CUDA fails.
class Array {
 public:
  Array(muster_memory memory, size_t size);

  std::byte* data() const { return bytes_.data(); }
  Buffer As(muster_dtype dtype) const;

  // Replaces all contents. On a GPU this only starts a copy on stream().
  void Write(std::span<const std::byte> contents);
  void* stream() const { return gpu_ ? gpu_->stream() : nullptr; }
  void Wait();

  // The contents, valid until the next call.
  std::span<const std::byte> Read();

 private:
  std::unique_ptr<worker::Gpu> gpu_;
  std::vector<std::byte> host_;
  std::span<std::byte> bytes_;
  std::span<std::byte> pinned_;
};

}  // namespace muster::check

#endif  // WORKER_CHECK_ARRAY_H_
