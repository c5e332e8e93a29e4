// Send and receive.

#include "tests/workers/conformance/array.h"
#include "tests/workers/conformance/suite.h"

namespace muster::conformance {
namespace {

// Any rank may call it; only the two do anything.
void Transfer(int src, int dst, muster_dtype dtype, size_t count) {
  const muster_options options = CallOptions();
  const Values values = Pattern(dtype, src, dst, count);
  if (muster_rank() == src) {
    EXPECT_OK(muster_send(Array(dtype, values).get(), dst, &options));
  } else if (muster_rank() == dst) {
    const Array output = Array::Blank(dtype, count);
    EXPECT_OK(muster_receive(output.get(), src, &options));
    EXPECT_TRUE(output.Holds(values));
  }
}

TEST(Transfers, EveryPairBothWays) {
  NEEDS_RANKS(2);
  for (const int src : World().ranks) {
    for (const int dst : World().ranks) {
      if (src != dst) Transfer(src, dst, MUSTER_FLOAT32, 100 + src);
    }
  }
}

TEST(Transfers, EveryTypeAndSize) {
  NEEDS_RANKS(2);
  const int last = muster_world_size() - 1;
  for (const Type& type : AllTypes()) {
    for (const size_t count : {0, 1, 257}) Transfer(last, 0, type.dtype, count);
  }
  Transfer(0, last, MUSTER_INT64, 500'009);
}

TEST(Transfers, AsynchronousOnesArriveInOrder) {
  NEEDS_RANKS(2);
  if (muster_rank() >= 2) return;
  // A small one must not overtake a large one, nor take an equal one's place.
  const std::vector<size_t> counts = {200'000, 5, 5, 0, 5};
  std::vector<Array> arrays;
  for (int i = 0; i < std::ssize(counts); ++i) {
    arrays.emplace_back(MUSTER_INT32,
                        Pattern(MUSTER_INT32, muster_rank(), i, counts[i]));
  }
  Works works;
  for (const Array& array : arrays) {
    EXPECT_OK(muster_rank() == 0
                  ? muster_send(array.get(), 1, works.Next())
                  : muster_receive(array.get(), 0, works.Next()));
  }
  works.Finish();
  for (int i = 0; i < std::ssize(counts); ++i) {
    EXPECT_TRUE(arrays[i].Holds(Pattern(MUSTER_INT32, 0, i, counts[i])));
  }
}

TEST(Transfers, ARingMaySendFirst) {
  NEEDS_RANKS(2);
  constexpr size_t kCount = 500'009;
  const int next = (muster_rank() + 1) % muster_world_size();
  const int previous =
      (muster_rank() + muster_world_size() - 1) % muster_world_size();
  const Array input(MUSTER_INT64,
                    Pattern(MUSTER_INT64, muster_rank(), 0, kCount));
  const Array output = Array::Blank(MUSTER_INT64, kCount);
  Works works;
  EXPECT_OK(muster_send(input.get(), next, works.Next()));
  EXPECT_OK(muster_receive(output.get(), previous, works.Next()));
  works.Finish();
  EXPECT_TRUE(output.Holds(Pattern(MUSTER_INT64, previous, 0, kCount)));
}

TEST(Transfers, TwoRanksMayBothSendFirst) {
  NEEDS_RANKS(2);
  if (muster_rank() >= 2) return;
  const int peer = 1 - muster_rank();
  for (const size_t count : {1, 300'007}) {
    const Array input(MUSTER_INT32,
                      Pattern(MUSTER_INT32, muster_rank(), 0, count));
    const Array output = Array::Blank(MUSTER_INT32, count);
    Works works;
    EXPECT_OK(muster_send(input.get(), peer, works.Next()));
    const muster_options options = CallOptions();
    EXPECT_OK(muster_receive(output.get(), peer, &options));
    works.Finish();
    EXPECT_TRUE(output.Holds(Pattern(MUSTER_INT32, peer, 0, count)));
  }
}

TEST(Transfers, OnTheGpuEachCallSeesWhatEarlierOnesWrote) {
  NEEDS_GPU();
  NEEDS_RANKS(2);
  if (muster_rank() >= 2) return;
  constexpr size_t kCount = 100'003;
  const Team both = NewTeam({0, 1});
  const Values values = Pattern(MUSTER_INT32, 0, 0, kCount);
  const Array source(MUSTER_INT32, values);
  const Array shared = Array::Blank(MUSTER_INT32, kCount);
  const Array echo = Array::Blank(MUSTER_INT32, kCount);
  const Array last = Array::Blank(MUSTER_INT32, kCount);
  // The second time, all are connected and none waits for that.
  for (int time = 0; time < 2; ++time) {
    // The values go from 0 to 1 and back, twice.
    Works works;
    if (muster_rank() == 0) {
      EXPECT_OK(muster_broadcast(both.group, source.get(), 0, works.Next()));
      EXPECT_OK(muster_receive(echo.get(), 1, works.Next()));
      EXPECT_OK(muster_send(echo.get(), 1, works.Next()));
      EXPECT_OK(muster_broadcast(both.group, last.get(), 1, works.Next()));
    } else {
      EXPECT_OK(muster_broadcast(both.group, shared.get(), 0, works.Next()));
      EXPECT_OK(muster_send(shared.get(), 0, works.Next()));
      EXPECT_OK(muster_receive(last.get(), 0, works.Next()));
      EXPECT_OK(muster_broadcast(both.group, last.get(), 1, works.Next()));
    }
    works.Finish();
    EXPECT_TRUE(last.Holds(values));
  }
  EXPECT_OK(muster_group_free(both.group, nullptr));
}

TEST(Transfers, ThePeerMustBeAnotherRank) {
  const Array array(MUSTER_INT32, {1});
  const muster_options options = CallOptions();
  for (const int peer : {-1, muster_rank(), muster_world_size()}) {
    EXPECT_REFUSED(muster_send(array.get(), peer, &options), "");
    EXPECT_REFUSED(muster_receive(array.get(), peer, &options), "");
  }
}

}  // namespace
}  // namespace muster::conformance
