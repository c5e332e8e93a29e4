#include "common/rank_set.h"

#include <algorithm>

namespace muster {

RankSet RankSet::All(uint32_t world_size) {
  RankSet set;
  set.runs_ = {{.first = 0, .count = world_size}};
  set.size_ = world_size;
  return set;
}

RankSet RankSet::Of(std::span<const int> ranks) {
  RankSet set;
  set.size_ = ranks.size();
  for (const uint32_t rank : ranks) {
    Run* run = set.runs_.empty() ? nullptr : &set.runs_.back();
    if (run != nullptr && run->count == 1) run->step = rank - run->first;
    if (run != nullptr && rank == run->last() + run->step) {
      ++run->count;
    } else {
      set.runs_.push_back({.first = rank, .count = 1});
    }
  }
  return set;
}

std::optional<RankSet> RankSet::Decode(absl::Span<const uint32_t> numbers,
                                       uint32_t world_size) {
  if (numbers.empty()) return All(world_size);
  if (numbers.size() % 3 != 0) return std::nullopt;
  RankSet set;
  for (; !numbers.empty(); numbers = numbers.subspan(3)) {
    const Run run = {numbers[0], numbers[1], numbers[2]};
    if (run.count == 0 || run.step == 0 || run.last() >= world_size ||
        (!set.runs_.empty() && run.first <= set.runs_.back().last())) {
      return std::nullopt;
    }
    set.runs_.push_back(run);
    set.size_ += run.count;
  }
  return set;
}

std::vector<uint32_t> RankSet::Encode() const {
  std::vector<uint32_t> numbers;
  for (const Run& run : runs_) {
    numbers.insert(numbers.end(), {run.first, run.count, run.step});
  }
  return numbers;
}

bool RankSet::Contains(uint32_t rank) const {
  const auto run = std::ranges::lower_bound(runs_, rank, {}, &Run::last);
  return run != runs_.end() && rank >= run->first &&
         (rank - run->first) % run->step == 0;
}

}  // namespace muster
