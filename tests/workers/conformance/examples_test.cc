// Cases worked out from DI-engine's and Paddle's documentation and source, and
// the rest of the C++ interface.

#include <cstdint>
#include <string>
#include <vector>

#include "muster/muster.hpp"
#include "tests/workers/conformance/array.h"
#include "tests/workers/conformance/suite.h"

namespace muster::conformance {
namespace {

using Strings = std::vector<std::string>;

Buffer View(const Array& array) {
  const auto [data, count, dtype, memory] = *array.get();
  return {data, count, dtype, memory};
}

Options On(const Group& group) {
  return {.group = group, .stream = MainStream()};
}

TEST(Examples, AverageOfTwoRanksWithAndWithoutAHandle) {
  NEEDS_RANKS(2);
  if (Rank() >= 2) return;
  const Group pair({0, 1});
  Work work;
  for (Work* handle : {static_cast<Work*>(nullptr), &work}) {
    const Array x(MUSTER_FLOAT32, Rank() == 0 ? Values{1, 2} : Values{3, 6});
    AllReduce(View(x), MUSTER_AVERAGE,
              {.group = pair, .stream = MainStream(), .work = handle});
    if (handle != nullptr) handle->Wait();
    EXPECT_TRUE(x.Holds({2, 4}));
  }
  EXPECT_TRUE(work.Done());
  EXPECT_FALSE(work.error());
}

TEST(Examples, ScalarsOfFourRanks) {
  NEEDS_RANKS(4);
  if (Rank() >= 4) return;
  const Group four({0, 1, 2, 3});
  const double own = Rank() + 1;
  EXPECT_EQ(AllReduce(own, MUSTER_SUM, On(four)), 10);
  EXPECT_EQ(AllReduce(own, MUSTER_AVERAGE, On(four)), 2.5);
  EXPECT_EQ(Reduce(own, MUSTER_SUM, /*dst=*/2, On(four)),
            Rank() == 2 ? std::optional(10.0) : std::nullopt);
  EXPECT_EQ(Broadcast(own, /*src=*/3, On(four)), 4);
  EXPECT_EQ(AllGather(own, On(four)), std::vector<double>({1, 2, 3, 4}));
}

TEST(Examples, AnIntegerMeetingAFloatIsFound) {
  NEEDS_RANKS(2);
  try {
    const Options checked = {.check = true};
    const double sum =
        Rank() == 1
            ? AllReduce(1.0, MUSTER_SUM, checked)
            : static_cast<double>(AllReduce(int64_t{1}, MUSTER_SUM, checked));
    ADD_FAILURE() << "got " << sum;
  } catch (const Error& error) {
    EXPECT_TRUE(Gave(error.code(), MUSTER_INVALID_STATE,
                     "rank 1 called all-reduce (sum) of 1 float64"));
  }
}

TEST(Examples, EightRanksInTwoAndInFourGroups) {
  NEEDS_RANKS(8);
  const Group half = Group::Split(Rank() / 4, 0);
  const Group quarter = Group::Split(Rank() / 2, 0);
  if (Rank() != 5) return;
  EXPECT_EQ(half.ranks(), std::vector({4, 5, 6, 7}));
  EXPECT_EQ(quarter.ranks(), std::vector({4, 5}));
}

// The source's output is the input that is bound for the other rank.
TEST(Examples, ScatterOntoAnInput) {
  NEEDS_RANKS(2);
  if (Rank() >= 2) return;
  const Group pair({0, 1});
  const Array a(MUSTER_INT64, Rank() == 0 ? Values{7, 8, 9} : Values{1, 2, 3});
  const Array b(MUSTER_INT64,
                Rank() == 0 ? Values{10, 11, 12} : Values{4, 5, 6});
  Scatter({View(a), View(b)}, View(a), /*src=*/1, On(pair));
  EXPECT_TRUE(a.Holds(Rank() == 0 ? Values{1, 2, 3} : Values{4, 5, 6}));
  EXPECT_TRUE(b.Holds(Rank() == 0 ? Values{10, 11, 12} : Values{4, 5, 6}));
}

TEST(Examples, OnlyTheSourcesObjectsCount) {
  NEEDS_RANKS(2);
  if (Rank() >= 2) return;
  const Group pair({0, 1});
  const std::string key = Rank() == 0 ? "foo" : "bar";
  const Strings objects = {key + ":[1,2,3]", key + ":[4,5,6]"};
  EXPECT_EQ(ScatterObject(objects, /*src=*/1, Memory(), On(pair)).view(),
            Rank() == 0 ? "bar:[1,2,3]" : "bar:[4,5,6]");
}

TEST(Examples, ObjectsAmongRanksOneAndThree) {
  NEEDS_RANKS(4);
  if (Rank() != 1 && Rank() != 3) return;
  const Group odd({1, 3});
  EXPECT_EQ(
      ScatterObject(Strings{"p", "q"}, /*src=*/3, Memory(), On(odd)).view(),
      Rank() == 1 ? "p" : "q");
}

TEST(CppInterface, Buffers) {
  const Options options = {.stream = MainStream()};
  const Value ranks = WorldSize();
  const Array own(MUSTER_INT32, {static_cast<Value>(Rank())});
  const Array all = Array::Blank(MUSTER_INT32, WorldSize());
  const std::vector<int> world = World().ranks;

  Gather(View(own), View(all), /*dst=*/0, options);
  Broadcast(View(all), /*src=*/0, options);
  EXPECT_TRUE(all.Holds({world.begin(), world.end()}));
  AllToAll(View(all), View(all), options);
  EXPECT_TRUE(all.Holds(Values(WorldSize(), Rank())));
  ReduceScatter(View(all), View(own), MUSTER_MAX, options);
  AllGather(View(own), View(all), options);
  EXPECT_TRUE(all.Holds(Values(WorldSize(), ranks - 1)));
  Reduce(View(own), MUSTER_SUM, /*dst=*/0, options);
  if (Rank() == 0 && ranks > 1) Send(View(own), /*dst=*/1, options);
  if (Rank() == 1) Receive(View(own), /*src=*/0, options);
  EXPECT_TRUE(own.Holds({(ranks - 1) * (Rank() < 2 ? ranks : 1)}));
}

TEST(CppInterface, ObjectsArriveOnceTheirWorkHasEnded) {
  const std::string own = std::to_string(Rank());
  Work works[3];
  const Object last =
      BroadcastObject(own, WorldSize() - 1, Memory(), {.work = &works[0]});
  const auto all = AllGatherObject(own, Memory(), {.work = &works[1]});
  const auto gathered = GatherObject(own, /*dst=*/0, Memory(),
                                     {.work = &works[2], .codec = MUSTER_ZSTD});
  for (Work& work : works) work.Wait();
  EXPECT_EQ(last.view(), std::to_string(WorldSize() - 1));
  EXPECT_EQ(gathered.size(), Rank() == 0 ? WorldSize() : 0);
  for (int rank = 0; rank < WorldSize(); ++rank) {
    EXPECT_EQ(all.at(rank).view(), std::to_string(rank));
    if (Rank() == 0) {
      EXPECT_EQ(gathered.at(rank).view(), std::to_string(rank));
    }
  }
}

}  // namespace
}  // namespace muster::conformance
