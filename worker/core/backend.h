// What moves a group's buffers: Gloo for host memory, NCCL for a GPU's.
#ifndef WORKER_CORE_BACKEND_H_
#define WORKER_CORE_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "muster/muster.h"
#include "worker/core/call.h"

namespace muster::worker {

class Work;

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

// Zero for an invalid `dtype`.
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

// Bool comes only with min and max.
struct Reduction {
  muster_dtype dtype;
  muster_op op;
};

// One side of a transfer with the member at position `peer`.
template <typename Span>
struct Transfer {
  int peer = 0;
  Span bytes;
};
using Send = Transfer<ConstBytes>;
using Receive = Transfer<Bytes>;

// A collective expressed as an all-reduce of `size` bytes, which are zero
// except for `input` at `offset`. A small one travels in the same messages as
// the check that the ranks make the same call (Backend::Agree).
struct Piggyback {
  size_t size = 0;
  ConstBytes input;
  size_t offset = 0;
  std::vector<Bytes> outputs;  // take the result in turn; there may be none
  Reduction reduction = {MUSTER_UINT8, MUSTER_MAX};
};

struct Agreement {
  bool fits = false;     // the members' fingerprints sum to zero
  bool carried = false;  // the piggyback is done too
};

// The caller has checked all arguments. Roots are positions. Empty buffers are
// allowed, and move nothing. Steps take effect in order.
class BasicCollectives {
 public:
  virtual ~BasicCollectives() = default;

  // Input and output are the same, or do not overlap.
  virtual absl::Status AllReduce(ConstBytes input, Bytes output,
                                 Reduction reduction) = 0;
  virtual absl::Status Broadcast(Bytes bytes, int root) = 0;
  // `all` is equal parts, of which each member brings its own.
  virtual absl::Status AllGather(Bytes all) = 0;
  // All at once, with other members. Nothing overlaps a receive.
  virtual absl::Status Exchange(std::span<const Send> sends,
                                std::span<const Receive> receives) = 0;
};

// One thread uses it at a time. After an error from Run, only destruction is
// allowed; it waits for no other rank.
class Backend : public BasicCollectives {
 public:
  // Runs the steps of one call; all other methods but Close are called from
  // `steps`. Returns when they are complete, or else passes `call.finish_later`
  // a function that polls for that. Once they are complete, it no longer
  // touches their buffers.
  virtual absl::Status Run(const Call& call,
                           absl::FunctionRef<absl::Status()> steps) = 0;

  // Whether this back end can use that memory. An error leaves it usable.
  virtual absl::Status CheckMemory(ConstBytes bytes) = 0;

  // Sums the members' fingerprints, and may do the piggybacked collective too.
  // It is safe even if the members' piggybacks differ, and writes no output
  // unless the fingerprints match.
  virtual absl::StatusOr<Agreement> Agree(uint64_t fingerprint,
                                          const Piggyback* /*piggyback*/) {
    const Bytes sum = std::as_writable_bytes(std::span(&fingerprint, 1));
    absl::Status summed =
        for_host().AllReduce(sum, sum, {MUSTER_INT64, MUSTER_SUM});
    if (!summed.ok()) return summed;
    return Agreement{.fits = fingerprint == 0};
  }

  // As AllReduce, with an output on the root alone.
  virtual absl::Status Reduce(ConstBytes input, Bytes output,
                              Reduction reduction, int root) = 0;
  // The output is this member's part of the input, or does not overlap it.
  virtual absl::Status ReduceScatter(ConstBytes input, Bytes output,
                                     Reduction reduction) = 0;

  // Valid until the next Scratch or overlapping Copy.
  virtual absl::StatusOr<Bytes> Scratch(size_t size) = 0;
  // The two have one size, and may overlap.
  virtual absl::Status Copy(ConstBytes from, Bytes to) = 0;

  // The collectives for ordinary host memory. Each is complete when it returns.
  virtual BasicCollectives& for_host() = 0;

  // Disconnects cleanly, as far as `call` allows. No other method may follow.
  // If sent data may still be in this process, where an exit would lose it,
  // returns a work that ends once it has arrived. Otherwise returns null.
  virtual std::shared_ptr<Work> Close(const Call& call) = 0;
};

}  // namespace muster::worker

#endif  // WORKER_CORE_BACKEND_H_
