// The collectives on buffers: every type, reduction, root and layout.

#include <cstdint>
#include <limits>

#include "tests/workers/conformance/array.h"
#include "tests/workers/conformance/trials.h"

namespace muster::conformance {
namespace {

constexpr Layout kLayouts[] = {Layout::kOneBuffer, Layout::kEqualParts,
                               Layout::kUnequalParts};

TEST(Reductions, EveryTypeAndOp) {
  int turn = 0;
  for (const Type& type : AllTypes()) {
    for (const muster_op op :
         {MUSTER_SUM, MUSTER_AVERAGE, MUSTER_PRODUCT, MUSTER_MIN, MUSTER_MAX}) {
      if (type.dtype == MUSTER_BOOL && op == MUSTER_AVERAGE) continue;
      Case c = {
          .root = turn++ % muster_world_size(), .dtype = type.dtype, .op = op};
      TryReductions(c);
      c.layout = Layout::kUnequalParts;
      TryReduceScatter(c);
    }
  }
}

TEST(Reductions, EveryRootAndLayout) {
  for (const int root : World().ranks) {
    TryReduce({.root = root, .op = MUSTER_AVERAGE});
  }
  for (const Layout layout : kLayouts) TryReduceScatter({.layout = layout});
}

// All ranks reduce the same value.
void ExpectReduction(muster_dtype dtype, muster_op op, Value each, Value wanted,
                     double tolerance = 0) {
  SCOPED_TRACE(TypeOf(dtype).name);
  const muster_options options = CallOptions();
  const Array array(dtype, {each});
  EXPECT_OK(
      muster_all_reduce(MUSTER_WORLD, array.get(), array.get(), op, &options));
  EXPECT_TRUE(array.Holds({wanted}, tolerance));
}

TEST(Reductions, LimitsOfTypes) {
  const int ranks = muster_world_size();
  ExpectReduction(MUSTER_INT8, MUSTER_SUM, 100,
                  static_cast<int8_t>(100 * ranks));
  ExpectReduction(MUSTER_UINT8, MUSTER_SUM, 200,
                  static_cast<uint8_t>(200 * ranks));
  ExpectReduction(MUSTER_INT32, MUSTER_SUM, INT32_MAX,
                  static_cast<int32_t>(int64_t{INT32_MAX} * ranks));
  // No double holds this.
  constexpr int64_t kOdd = (int64_t{1} << 54) + 1;
  ExpectReduction(MUSTER_INT64, MUSTER_AVERAGE, -kOdd, -kOdd);
  ExpectReduction(MUSTER_INT64, MUSTER_MAX, INT64_MIN, INT64_MIN);
  // The sum would overflow.
  ExpectReduction(MUSTER_FLOAT16, MUSTER_AVERAGE, 60000, 60000, 64.0 * ranks);
  constexpr Value kInfinity = std::numeric_limits<Value>::infinity();
  ExpectReduction(MUSTER_BFLOAT16, MUSTER_MAX, -kInfinity, -kInfinity);
}

TEST(Moves, EveryType) {
  int turn = 0;
  for (const Type& type : AllTypes()) {
    for (const Layout layout : {Layout::kOneBuffer, Layout::kUnequalParts}) {
      TryMoves({.root = turn++ % muster_world_size(),
                .dtype = type.dtype,
                .layout = layout});
    }
  }
}

TEST(Moves, EveryRootAndLayout) {
  for (const int root : World().ranks) {
    for (const Layout layout : kLayouts) {
      TryMoves({.root = root, .layout = layout});
    }
  }
}

TEST(Sizes, NothingAndFewerElementsThanRanks) {
  for (const size_t count : {0, 1, 2}) {
    for (const Layout layout : kLayouts) {
      const Case c = {
          .root = muster_world_size() - 1, .count = count, .layout = layout};
      TryReductions(c);
      TryMoves(c);
    }
  }
}

TEST(Sizes, MoreThanASocketOrASegmentHolds) {
  Case c = {
      .root = muster_world_size() / 2, .dtype = MUSTER_INT64, .count = 300'007};
  TryAllReduce(c);
  TryReduce(c);
  TryBroadcast(c);
  c.count = c.count / muster_world_size();
  for (const Layout layout : {Layout::kOneBuffer, Layout::kUnequalParts}) {
    c.layout = layout;
    TryReduceScatter(c);
    TryMoves(c);
  }
}

}  // namespace
}  // namespace muster::conformance
