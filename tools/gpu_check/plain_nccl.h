#ifndef TOOLS_GPU_CHECK_PLAIN_NCCL_H_
#define TOOLS_GPU_CHECK_PLAIN_NCCL_H_

#include <memory>
#include <string_view>

#include "worker/check/operations.h"
#include "worker/nccl/gpu.h"
#include "worker/nccl/libraries.h"

namespace muster::check {

// The operations of BufferOperations() with rank 0 as their root, as a program
// would write them on NCCL alone. Errors throw.
class PlainNccl {
 public:
  enum class Mode { kBlocking, kNonBlocking };

  // All ranks call it together, and the destructor too.
  explicit PlainNccl(Mode mode);
  PlainNccl(const PlainNccl&) = delete;
  PlainNccl& operator=(const PlainNccl&) = delete;
  ~PlainNccl();

  // Launches `count` of them, and waits for the last.
  void Repeat(std::string_view operation, const Buffers& buffers, int count);

 private:
  void Settle(nccl::Result result);
  void Conclude();

  const worker::NcclLibrary& nccl_;
  const std::unique_ptr<worker::Gpu> gpu_;
  nccl::Comm comm_ = nullptr;
};

}  // namespace muster::check

#endif  // TOOLS_GPU_CHECK_PLAIN_NCCL_H_
