#ifndef COMMON_SNAPSHOT_BUFFER_POOL_H_
#define COMMON_SNAPSHOT_BUFFER_POOL_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/environment.h"
#include "common/unique_fd.h"

namespace muster {

// Room for a part: a memfd, or past the budget, a file without a name in the
// loop's folder, whose pages the kernel can give up.
struct PartBuffer {
  PartBuffer(UniqueFd file, uint64_t bytes, bool is_memory)
      : fd(std::move(file)), capacity(bytes), in_memory(is_memory) {}
  // Frees the pages, even if a worker still maps them. Slow for a large buffer.
  ~PartBuffer();

  const UniqueFd fd;
  const uint64_t capacity;
  const bool in_memory;
};

// $MUSTER_SNAPSHOT_MEMORY_MB in bytes, if it is set.
absl::StatusOr<std::optional<uint64_t>> ReadMemoryCap(
    const Environment& environment);

// Hands out buffers, and takes one back when its last holder lets go: fresh
// pages would make a copy several times slower. Thread-safe.
//
// The budget is half of the memory that the job leaves free at its peak.
class BufferPool {
 public:
  struct Request {
    uint64_t size = 0;
    uint32_t user = 0;  // who gets its own last buffer if that is free
    std::string folder;
    // How much more than now the workers need in the middle of a step.
    uint64_t transient_bytes = 0;
  };

  // `sharers` pools, this one included, divide the budget and the cap.
  BufferPool(std::optional<uint64_t> cap, uint32_t sharers)
      : cap_(cap), sharers_(sharers) {}

  // Null if no free buffer fits. Does not block.
  std::shared_ptr<PartBuffer> Reuse(uint64_t size, uint32_t user);
  // Reuses or makes one. Blocks.
  absl::StatusOr<std::shared_ptr<PartBuffer>> Take(const Request& request);

  // Call after each snapshot. Frees the buffers that have long been unused, and
  // all free memory if the job has grown into the budget. Blocks.
  void Trim(uint64_t transient_bytes);
  // Frees all that are unused. Blocks.
  void Clear();

  // Why a buffer had to be a file, for the user. Not empty at most once.
  std::string TakeWarning();

 private:
  struct Entry {
    bool is_free() const { return buffer.use_count() == 1; }

    std::shared_ptr<PartBuffer> buffer;
    uint32_t user = 0;
    int idle_rounds = 0;
  };
  struct Usage {
    uint64_t held = 0;
    uint64_t budget = 0;
  };

  Usage Measure(uint64_t transient_bytes);
  template <typename Predicate>
  void FreeIf(Predicate goes);

  const std::optional<uint64_t> cap_;
  const uint32_t sharers_;
  std::mutex budget_mutex_;  // from measuring until the buffer is counted
  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::string warning_;
  bool warned_ = false;
};

}  // namespace muster

#endif  // COMMON_SNAPSHOT_BUFFER_POOL_H_
