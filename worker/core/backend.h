// What carries a group's buffers: Gloo for host memory, NCCL for a GPU's.
#ifndef WORKER_CORE_BACKEND_H_
#define WORKER_CORE_BACKEND_H_

#include <cstddef>
#include <functional>
#include <span>

#include "absl/status/status.h"
#include "muster/muster.h"
#include "worker/core/deadline.h"

namespace muster::worker {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

// The options of one call.
struct Call {
  Deadline deadline;
  void* stream = nullptr;
};

// Zero for a value that is no type.
constexpr size_t ElementSize(muster_dtype dtype) {
  switch (dtype) {
    case MUSTER_INT8:
    case MUSTER_UINT8:
    case MUSTER_BOOL:
      return 1;
    case MUSTER_FLOAT16:
    case MUSTER_BFLOAT16:
      return 2;
    case MUSTER_FLOAT32:
    case MUSTER_INT32:
      return 4;
    case MUSTER_FLOAT64:
    case MUSTER_INT64:
      return 8;
  }
  return 0;
}

inline bool Overlap(ConstBytes a, ConstBytes b) {
  const std::less<> before;
  return !a.empty() && !b.empty() && before(a.data(), b.data() + b.size()) &&
         before(b.data(), a.data() + a.size());
}

// The caller has checked all arguments and makes one call at a time. Each
// returns when its result is complete, and never touches a buffer afterwards.
// After an error, only destruction is allowed; it waits for no other rank.
class Backend {
 public:
  virtual ~Backend() = default;

  // Whether this back end can use that memory. An error here is harmless.
  virtual absl::Status CheckMemory(ConstBytes bytes) = 0;

  // Bool comes only with min and max.
  virtual absl::Status AllReduce(ConstBytes input, Bytes output,
                                 muster_dtype dtype, muster_op op,
                                 const Call& call) = 0;

  virtual absl::Status Broadcast(Bytes bytes, int root, const Call& call) = 0;

  // Gives rank i parts[i] of the root, which alone has parts. Their sizes may
  // differ, and the root's output may overlap any of them.
  virtual absl::Status Scatter(std::span<const ConstBytes> parts, Bytes output,
                               int root, const Call& call) = 0;

  // As Scatter, with parts and output in ordinary host memory.
  virtual absl::Status ScatterFromHost(std::span<const ConstBytes> parts,
                                       Bytes output, int root,
                                       const Call& call) = 0;

  // Disconnects in good order, as far as the deadline allows. The last call.
  virtual void Close(const Deadline& deadline) = 0;
};

}  // namespace muster::worker

#endif  // WORKER_CORE_BACKEND_H_
