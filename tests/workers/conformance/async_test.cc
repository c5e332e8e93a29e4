// Asynchronous calls, and the order between calls and CUDA streams.

#include <functional>
#include <thread>
#include <vector>

#include "tests/workers/conformance/array.h"
#include "tests/workers/conformance/trials.h"

namespace muster::conformance {
namespace {

constexpr muster_dtype kDtype = MUSTER_INT32;

Array OwnTerms(int part, size_t count, void* stream = MainStream()) {
  return {kDtype, Terms(kDtype, muster_rank(), part, count), stream};
}

Values Sums(int part, size_t count) {
  return Reduced(kDtype, MUSTER_SUM, muster_world_size(), part, count);
}

muster_code Sum(const Array& input, const Array& output,
                const muster_options* options,
                muster_group group = MUSTER_WORLD) {
  return muster_all_reduce(group, input.get(), output.get(), MUSTER_SUM,
                           options);
}

// Ranks other than 0 run `start` only once rank 0 has returned from it.
void RankZeroFirst(const std::function<void()>& start) {
  // Of its own, or the barrier might queue behind a call of the world.
  const Team apart = NewTeam(World().ranks);
  if (muster_rank() == 0) start();
  EXPECT_OK(muster_barrier(apart.group, nullptr));
  if (muster_rank() != 0) start();
  EXPECT_OK(muster_group_free(apart.group, nullptr));
}

TEST(Asynchronous, EveryCollective) {
  TryEverything({.root = muster_world_size() - 1,
                 .codec = MUSTER_LZ4,
                 .asynchronous = true});
}

TEST(Asynchronous, CallsRunInTheirOrder) {
  constexpr size_t kCount = 5000;
  const Array first = OwnTerms(0, kCount);
  const Array second = Array::Blank(kDtype, kCount);
  const Array third = Array::Blank(kDtype, kCount);
  const Array last = Array::Blank(kDtype, kCount);
  // Each reads what the one before it writes. The last call waits its turn too.
  Works works;
  EXPECT_OK(Sum(first, second, works.Next()));
  EXPECT_OK(muster_all_reduce(MUSTER_WORLD, second.get(), third.get(),
                              MUSTER_MAX, works.Next()));
  const muster_options options = CallOptions();
  EXPECT_OK(muster_all_reduce(MUSTER_WORLD, third.get(), last.get(), MUSTER_MIN,
                              &options));
  works.Finish();
  EXPECT_TRUE(last.Holds(Sums(0, kCount)));
}

TEST(Asynchronous, AHandleTellsWhatIsPending) {
  NEEDS_RANKS(2);
  const Array array = OwnTerms(0, 10);
  muster_work* work = nullptr;
  muster_options options = CallOptions();
  options.work = &work;
  options.timeout_ms = 100'000;
  RankZeroFirst([&] {
    EXPECT_OK(Sum(array, array, &options));
    if (muster_rank() != 0) return;
    EXPECT_EQ(muster_work_wait(work, 0), MUSTER_PENDING);
    EXPECT_EQ(muster_work_wait(work, 5), MUSTER_PENDING);
    EXPECT_GT(muster_work_time_left_ms(work), 0);
    EXPECT_LT(muster_work_time_left_ms(work), options.timeout_ms);
  });
  EXPECT_OK(muster_work_wait(work, -1));
  EXPECT_OK(muster_work_wait(work, 0));
  muster_work_free(work);
  EXPECT_TRUE(array.Holds(Sums(0, 10)));
}

TEST(Asynchronous, TwoGroupsAtOnce) {
  const Team other = NewTeam(World().ranks);
  std::vector<Array> arrays;
  for (int i = 0; i < 6; ++i) arrays.push_back(OwnTerms(i, 1000));
  Works works;
  for (int i = 0; i < 6; ++i) {
    EXPECT_OK(Sum(arrays[i], arrays[i], works.Next(),
                  i % 2 == 0 ? other.group : MUSTER_WORLD));
  }
  // It waits for the calls that are under way.
  EXPECT_OK(muster_group_free(other.group, nullptr));
  works.Finish();
  for (int i = 0; i < 6; ++i) EXPECT_TRUE(arrays[i].Holds(Sums(i, 1000)));
}

TEST(Asynchronous, OneThreadStartsAndAnotherWaits) {
  const Array array = OwnTerms(0, 1000);
  Works works;
  std::thread([&] { EXPECT_OK(Sum(array, array, works.Next())); }).join();
  std::thread([&] { works.Finish(); }).join();
  EXPECT_TRUE(array.Holds(Sums(0, 1000)));
}

// The double reports a missing order whatever the timing. For a real GPU, the
// copies are many and large, so that they are still running.
constexpr size_t kLarge = 1 << 18;
constexpr int kCopies = 20;

TEST(Streams, ACallWaitsForTheCallersStream) {
  NEEDS_GPU();
  const Stream own = NewStream();
  // Null is the legacy default stream, and 2 the calling thread's.
  for (void* stream :
       {own.get(), static_cast<void*>(nullptr), reinterpret_cast<void*>(2)}) {
    const Array stale = OwnTerms(0, kLarge, stream);
    const Array fresh = OwnTerms(1, kLarge, stream);
    Array array = OwnTerms(0, kLarge, stream);
    for (int i = 0; i < kCopies; ++i) array.CopyFrom(stale);
    array.CopyFrom(fresh);
    Works works;
    EXPECT_OK(Sum(array, array, works.Next(stream)));
    works.Finish();
    EXPECT_TRUE(array.Holds(Sums(1, kLarge)));
  }
}

TEST(Streams, AStreamWaitsForACallThatHasNotEnded) {
  NEEDS_GPU();
  const Stream consumer = NewStream();
  const Array input = OwnTerms(0, kLarge);
  const Array output = Array::Blank(kDtype, kLarge);
  Array copy = OwnTerms(1, kLarge, consumer.get());
  // NCCL connects at first use, and cannot start until all ranks are there.
  TryAllReduce({.dtype = kDtype, .count = kLarge});

  Works works;
  RankZeroFirst([&] {
    EXPECT_OK(Sum(input, output, works.Next()));
    EXPECT_OK(muster_work_order_stream(works.last(), consumer.get(), -1));
    copy.CopyFrom(output);
  });
  EXPECT_TRUE(copy.Holds(Sums(0, kLarge)));
  works.Finish();
}

TEST(Streams, AHundredCallsAreLaunchedBeforeTheFirstHasEnded) {
  NEEDS_GPU();
  NEEDS_RANKS(2);
  const Team other = NewTeam(World().ranks);
  const Stream follower = NewStream();
  const Array array = OwnTerms(0, 1000);
  const auto largest = [&](muster_group group, const muster_options* options) {
    return muster_all_reduce(group, array.get(), array.get(), MUSTER_MAX,
                             options);
  };
  // NCCL connects at first use, and cannot start until all ranks are there.
  const muster_options options = CallOptions();
  for (const muster_group group : {MUSTER_WORLD, other.group}) {
    EXPECT_OK(largest(group, &options));
  }

  Works works;
  RankZeroFirst([&] {
    EXPECT_OK(Sum(array, array, works.Next()));
    muster_work* const first = works.last();
    for (int i = 1; i < 100; ++i) {
      EXPECT_OK(
          largest(i % 10 == 5 ? other.group : MUSTER_WORLD, works.Next()));
    }
    if (muster_rank() != 0) return;
    EXPECT_OK(muster_work_order_stream(works.last(), follower.get(), 20'000));
    EXPECT_EQ(muster_work_wait(first, 0), MUSTER_PENDING);
  });
  works.Finish();
  Values wanted = Reduced(kDtype, MUSTER_MAX, muster_world_size(), 0, 1000);
  for (Value& value : wanted) value *= muster_world_size();
  EXPECT_TRUE(array.Holds(wanted));
  EXPECT_OK(muster_group_free(other.group, nullptr));
}

TEST(Streams, ACallInACaptureIsRefusedAndHarmsNothing) {
  NEEDS_GPU();
  const Array array = OwnTerms(0, kLarge);
  const Array whole = Array::Blank(kDtype, muster_world_size());
  const Array part = Array::Blank(kDtype, 1);
  const Stream captured = NewStream();
  TryAllReduce({.dtype = kDtype, .count = kLarge});
  muster_options options = CallOptions();
  options.stream = captured.get();

  Works works;
  const auto during_capture = [&] {
    EXPECT_REFUSED(Sum(array, array, &options), "capturing a CUDA graph");
    EXPECT_REFUSED(
        muster_scatter(MUSTER_WORLD, whole.get(), 1, part.get(), 0, &options),
        "capturing a CUDA graph");
    // Nor may a call on another stream disturb it, on whichever thread it
    // waits.
    const muster_options elsewhere = CallOptions();
    EXPECT_OK(muster_scatter(MUSTER_WORLD, whole.get(), 1, part.get(), 0,
                             &elsewhere));
    EXPECT_OK(Sum(array, array, works.Next()));
    works.Finish();
  };
  EXPECT_TRUE(Capture(captured, during_capture));
  EXPECT_TRUE(array.Holds(Sums(0, kLarge)));
}

}  // namespace
}  // namespace muster::conformance
