#include "launcher/core/agent/write_history.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

namespace muster {
namespace {

constexpr uint64_t kMiB = 1 << 20;

class WriteHistoryTest : public testing::Test {
 protected:
  // One second, in which the process writes so much and then has these open.
  void Pass(WriteCounters more, const std::vector<OpenFile>& files = {}) {
    now_ += absl::Seconds(1);
    counters_.written += more.written;
    counters_.dirtied += more.dirtied;
    history_.Add(counters_, files, now_);
  }
  absl::Duration Left() const {
    return std::max(history_.WritingUntil() - now_, absl::ZeroDuration());
  }

 private:
  WriteHistory history_;
  WriteCounters counters_;
  absl::Time now_ = absl::UnixEpoch();
};

TEST_F(WriteHistoryTest, TrafficOnPipesAndSocketsIsNoCheckpoint) {
  Pass({.written = 500 * kMiB});
  EXPECT_EQ(Left(), absl::ZeroDuration());
}

TEST_F(WriteHistoryTest, ABusyLogIsNone) {
  for (uint64_t second = 1; second < 5; ++second) {
    Pass({100'000, 102'400}, {{"/train.log", second * 100'000, true}});
    EXPECT_EQ(Left(), absl::ZeroDuration());
  }
}

TEST_F(WriteHistoryTest, NorIsALineThatDirtiesALargePage) {
  Pass({80, 2 * kMiB});
  EXPECT_EQ(Left(), absl::ZeroDuration());
}

TEST_F(WriteHistoryTest, ThePauseAfterAFileGrowsWithTheCheckpoint) {
  Pass({kMiB, kMiB});
  EXPECT_EQ(Left(), absl::Seconds(2));
  Pass({3072 * kMiB, 3072 * kMiB});
  EXPECT_EQ(Left(), absl::Seconds(5));
}

TEST_F(WriteHistoryTest, AnOpenFileHoldsUntilItIsClosed) {
  Pass({.written = kMiB}, {{"/model", kMiB}});
  for (int second = 0; second < 4; ++second) Pass({}, {{"/model", kMiB}});
  EXPECT_EQ(Left(), absl::Seconds(6));
  Pass({});
  EXPECT_EQ(Left(), absl::ZeroDuration());
}

TEST_F(WriteHistoryTest, AFileThatOnlyTricklesAfterItsStartIsALog) {
  Pass({kMiB, kMiB}, {{"/events", kMiB}});
  for (uint64_t second = 1; second < 4; ++second) {
    Pass({100, 0}, {{"/events", kMiB + second * 100}});
  }
  EXPECT_EQ(Left(), absl::ZeroDuration());
}

TEST_F(WriteHistoryTest, AFileThatHasJustBeenEmptiedCounts) {
  Pass({}, {{.path = "/lock"}});
  EXPECT_EQ(Left(), absl::ZeroDuration());
  Pass({}, {{.path = "/model", .opened_to_write = true}});
  EXPECT_EQ(Left(), absl::Seconds(10));
}

TEST_F(WriteHistoryTest, ASmallFileCountsOnlyAfterAQuietTime) {
  for (int second = 0; second < 6; ++second) Pass({});
  Pass({300, 4096});
  EXPECT_EQ(Left(), absl::Seconds(2));
  for (int second = 0; second < 2; ++second) Pass({300, 4096});
  EXPECT_EQ(Left(), absl::ZeroDuration());
}

TEST_F(WriteHistoryTest, SteadyWritesToADatabaseStopCountingButABurstDoesNot) {
  for (int second = 0; second < 13; ++second) Pass({200'000, 200'000});
  EXPECT_EQ(Left(), absl::ZeroDuration());
  Pass({2 * kMiB, 2 * kMiB});
  EXPECT_EQ(Left(), absl::Seconds(2));
}

TEST_F(WriteHistoryTest, AMappedFileCounts) {
  Pass({.dirtied = 100 * kMiB});
  EXPECT_EQ(Left(), absl::Seconds(2));
}

}  // namespace
}  // namespace muster
