#include <gtest/gtest.h>

#include <sstream>

#include "tests/simulator/simulation.h"

namespace muster::simulator {
namespace {

TEST(SimulatorTest, GuaranteesHoldOn2000Seeds) {
  int succeeded = 0;
  int restarted = 0;
  int changed_master = 0;
  for (uint64_t seed = 1; seed <= 2000; ++seed) {
    const Result result = Simulate(seed);
    EXPECT_EQ(result.violation, "") << "Replay with: ./dev simulate " << seed;
    if (!result.succeeded) continue;
    ++succeeded;
    restarted += result.generations > 1 ? 1 : 0;
    changed_master += result.masters > 1 ? 1 : 0;
  }
  // A job that gave up at once would break no guarantee either.
  EXPECT_GT(succeeded, 1400);
  EXPECT_GT(restarted, 1000);
  EXPECT_GT(changed_master, 200);
}

TEST(SimulatorTest, GuaranteesHoldInRareSchedules) {
  // A dismissed voter that has not heard of it; marked voters that never heard
  // of the job; keys from a generation that no node ran workers in; a node that
  // leaves with a former master's workers still running; keys whose holders
  // have all departed; a master whose own node follows another; a holder that
  // comes back, before the master leaves or dies; a restored final verdict;
  // a rank that opens a loop which is already abandoned; an awaited rank that
  // makes its call and exits at once; a holder that is lost amid a write.
  for (const uint64_t seed : {106197, 124502, 132377, 566004, 552709, 694208,
                              160084, 994445, 828802, 8875, 24335, 573421}) {
    EXPECT_EQ(Simulate(seed).violation, "") << seed;
  }
}

TEST(SimulatorTest, ASeedReplaysExactly) {
  const auto trace = [](uint64_t seed) {
    std::ostringstream text;
    Simulate(seed, &text);
    return text.str();
  };
  for (uint64_t seed = 1; seed <= 10; ++seed) {
    EXPECT_EQ(trace(seed), trace(seed)) << seed;
    EXPECT_NE(trace(seed), trace(seed + 1)) << seed;
  }
}

}  // namespace
}  // namespace muster::simulator
