// Inputs that overlap outputs. A result must be as if every input had been read
// before any output was written.

#include <algorithm>
#include <functional>

#include "tests/workers/conformance/array.h"
#include "tests/workers/conformance/suite.h"

namespace muster::conformance {
namespace {

constexpr muster_dtype kDtype = MUSTER_INT32;
constexpr size_t kPart = 3000;

size_t Total() { return kPart * muster_world_size(); }

// What a rank's array holds before the call.
Values Before(int rank) { return Terms(kDtype, rank, 0, Total()); }

Values Cut(const Values& values, size_t first) {
  return {values.data() + first, values.data() + first + kPart};
}

// This rank's array, with `part` written at `first`.
Values With(const Values& part, size_t first) {
  Values values = Before(muster_rank());
  std::ranges::copy(part, values.data() + first);
  return values;
}

Values Gathered(const std::function<size_t(int rank)>& first) {
  std::vector<Values> parts;
  for (const int rank : World().ranks) {
    parts.push_back(Cut(Before(rank), first(rank)));
  }
  return Joined(parts);
}

// The part that a rank has in an array of one for each rank.
using Place = size_t (*)(int rank);
constexpr Place kPlaces[] = {
    // Its own: NCCL's "in place".
    [](int rank) { return kPart * rank; },
    // Another rank's.
    [](int rank) { return kPart * ((rank + 1) % muster_world_size()); },
    // Across a boundary.
    [](int /*rank*/) { return std::min(kPart / 2, Total() - kPart); },
};

class Overlap : public testing::TestWithParam<Place> {
 protected:
  const int rank_ = muster_rank();
  const int root_ = muster_world_size() / 2;
  const size_t first_ = GetParam()(rank_);
  const Array array_ = Array(kDtype, Before(rank_));
  const muster_buffer part_ = array_.Slice(first_, kPart);
  const muster_options options_ = CallOptions();
};

TEST_P(Overlap, Scatter) {
  EXPECT_OK(
      muster_scatter(MUSTER_WORLD, array_.get(), 1, &part_, root_, &options_));
  EXPECT_TRUE(array_.Holds(With(Cut(Before(root_), kPart * rank_), first_)));
}

TEST_P(Overlap, ReduceScatter) {
  EXPECT_OK(muster_reduce_scatter(MUSTER_WORLD, array_.get(), 1, &part_,
                                  MUSTER_SUM, &options_));
  const Values sums =
      Reduced(kDtype, MUSTER_SUM, muster_world_size(), 0, Total());
  EXPECT_TRUE(array_.Holds(With(Cut(sums, kPart * rank_), first_)));
}

TEST_P(Overlap, Gather) {
  EXPECT_OK(
      muster_gather(MUSTER_WORLD, &part_, array_.get(), 1, root_, &options_));
  EXPECT_TRUE(
      array_.Holds(rank_ == root_ ? Gathered(GetParam()) : Before(rank_)));
}

TEST_P(Overlap, AllGather) {
  EXPECT_OK(
      muster_all_gather(MUSTER_WORLD, &part_, array_.get(), 1, &options_));
  EXPECT_TRUE(array_.Holds(Gathered(GetParam())));
}

// All inputs are the same part.
TEST_P(Overlap, AllToAll) {
  const std::vector<muster_buffer> inputs(muster_world_size(), part_);
  EXPECT_OK(muster_all_to_all(MUSTER_WORLD, inputs.data(), inputs.size(),
                              array_.get(), 1, &options_));
  EXPECT_TRUE(array_.Holds(Gathered(GetParam())));
}

INSTANTIATE_TEST_SUITE_P(, Overlap, testing::ValuesIn(kPlaces));

TEST(InPlace, AllToAll) {
  const Array array(kDtype, Before(muster_rank()));
  const muster_options options = CallOptions();
  EXPECT_OK(muster_all_to_all(MUSTER_WORLD, array.get(), 1, array.get(), 1,
                              &options));
  EXPECT_TRUE(array.Holds(Gathered([](int) { return kPart * muster_rank(); })));
}

}  // namespace
}  // namespace muster::conformance
