#ifndef COMMON_RANK_SET_H_
#define COMMON_RANK_SET_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/types/span.h"

namespace muster {

// Ranks as runs of equal steps, so that the usual groups of a large job take a
// few bytes on the wire.
class RankSet {
 public:
  static RankSet All(uint32_t world_size);
  // `ranks` must ascend.
  static RankSet Of(std::span<const int> ranks);
  // Reads Encode's result; nothing at all means every rank. Nullopt unless the
  // ranks ascend and lie below `world_size`.
  static std::optional<RankSet> Decode(absl::Span<const uint32_t> numbers,
                                       uint32_t world_size);

  // The first rank, the count and the step of each run.
  std::vector<uint32_t> Encode() const;

  uint32_t size() const { return size_; }
  bool Contains(uint32_t rank) const;

 private:
  struct Run {
    uint32_t first = 0;
    uint32_t count = 0;
    uint32_t step = 1;

    uint64_t last() const { return first + uint64_t{count - 1} * step; }
  };

  std::vector<Run> runs_;
  uint32_t size_ = 0;
};

}  // namespace muster

#endif  // COMMON_RANK_SET_H_
