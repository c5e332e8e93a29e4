#include "worker/core/blob.h"

#include <malloc.h>
#include <sys/mman.h>

#include <atomic>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "worker/core/copy_bytes.h"

#ifndef MADV_FREE
#define MADV_FREE 8  // Linux refuses it before 4.5, and nothing is kept then
#endif

namespace muster::worker {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;

constexpr size_t kLargeBytes = 2 * kHugePageBytes;
constexpr size_t kLargestSpareBytes = size_t{256} << 20;

// The block that Recycle keeps. Faulting in fresh pages costs more than the
// transfer that fills them.
std::atomic<void*> spare = nullptr;

void* TakeSpare(size_t size) {
  void* data = spare.exchange(nullptr);
  if (malloc_usable_size(data) >= size) return data;
  std::free(data);
  return nullptr;
}

}  // namespace

void Recycle(void* data) {
  const size_t size = malloc_usable_size(data);
  if (size >= kLargeBytes && size <= kLargestSpareBytes &&
      madvise(data, size - size % kHugePageBytes, MADV_FREE) == 0) {
    data = spare.exchange(data);
  }
  std::free(data);
}

absl::StatusOr<Blob> Blob::Allocate(size_t size) {
  Blob blob;
  if (size == 0) return blob;
  void* data = size < kLargeBytes ? std::malloc(size) : TakeSpare(size);
  if (data == nullptr && posix_memalign(&data, kHugePageBytes, size) == 0) {
    // Faulting in small pages takes longer than receiving them.
    madvise(data, size, MADV_HUGEPAGE);
  }
  if (data == nullptr) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("There is no memory for an object of %d bytes.", size));
  }
  blob.data_.reset(static_cast<std::byte*>(data));
  blob.size_ = size;
  return blob;
}

absl::StatusOr<Blob> Blob::CopyOf(ConstBytes bytes) {
  ASSIGN_OR_RETURN(Blob copy, Allocate(bytes.size()));
  CopyBytes(bytes, copy.bytes());
  return copy;
}

}  // namespace muster::worker
