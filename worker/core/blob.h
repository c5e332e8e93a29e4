// Memory that the library hands to its caller.
#ifndef WORKER_CORE_BLOB_H_
#define WORKER_CORE_BLOB_H_

#include <cstddef>
#include <cstdlib>
#include <memory>

#include "absl/status/statusor.h"
#include "worker/core/backend.h"

namespace muster::worker {

// Bytes from malloc, as muster_bytes_free wants them.
class Blob {
 public:
  static absl::StatusOr<Blob> Allocate(size_t size);
  static absl::StatusOr<Blob> CopyOf(ConstBytes bytes);

  Bytes bytes() const { return {data_.get(), size_}; }
  muster_bytes Release() { return {data_.release(), size_}; }

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };

  std::unique_ptr<std::byte, Free> data_;
  size_t size_ = 0;
};

// Frees memory from malloc. One large block is kept for the next Blob, in a way
// that lets the kernel take it back.
void Recycle(void* data);

}  // namespace muster::worker

#endif  // WORKER_CORE_BLOB_H_
