// What a back end for host memory can do without other ranks, and so without
// Gloo.
#ifndef WORKER_GLOO_HOST_BACKEND_H_
#define WORKER_GLOO_HOST_BACKEND_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "worker/core/backend.h"

namespace muster::worker {

// Uninitialized memory. Each Reserve invalidates the one before.
class ScratchBuffer {
 public:
  Bytes Reserve(size_t size) {
    data_ = std::make_unique_for_overwrite<std::byte[]>(size);
    return {data_.get(), size};
  }

 private:
  std::unique_ptr<std::byte[]> data_;
};

class HostBackend : public Backend {
 public:
  absl::Status CheckMemory(ConstBytes /*bytes*/) final {
    return absl::OkStatus();
  }
  absl::StatusOr<Bytes> Scratch(size_t size) final {
    return scratch_.Reserve(size);
  }
  absl::Status Copy(ConstBytes from, Bytes to) final;
  BasicCollectives& for_host() final { return *this; }
  // The kernel delivers what is left in a closed socket.
  std::shared_ptr<Work> Close(const Call& /*call*/) final { return nullptr; }

 protected:
  void FreeScratch() { scratch_ = {}; }

 private:
  ScratchBuffer scratch_;
};

// For a group of one.
std::unique_ptr<Backend> MakeSingleRankBackend();

}  // namespace muster::worker

#endif  // WORKER_GLOO_HOST_BACKEND_H_
