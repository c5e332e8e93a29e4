#include "launcher/core/diagnosis/job_calls.h"

#include <gtest/gtest.h>

#include <deque>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "launcher/core/diagnosis/diagnosis_text.h"
#include "launcher/core/diagnosis/wait_meter.h"
#include "launcher/core/rank_list.h"

namespace muster {
namespace {

using proto::CallSummary;

struct Members {
  uint32_t first = 0;
  uint32_t count = 0;
  uint32_t step = 1;
};

// Each rank is on a node of its own. All are idle, and have been for 60 s.
class Ranks {
 public:
  explicit Ranks(uint32_t count) : summaries_(count) {
    for (uint32_t rank = 0; rank < count; ++rank) {
      hosts_.push_back(absl::StrCat("gpu", rank));
      summaries_[rank].add_ranks()->set_rank(rank);
      at(rank).set_state(CallSummary::Rank::IDLE);
    }
  }

  CallSummary::Rank& at(uint32_t rank) {
    return *summaries_[rank].mutable_ranks(0);
  }

  void Reach(uint32_t rank, Members members, uint64_t number) {
    CallSummary::Position& position = *at(rank).add_positions();
    position.set_group(summaries_[rank].groups_size());
    position.set_begun(number);
    position.set_busy(true);
    CallSummary::Group& group = *summaries_[rank].add_groups();
    group.set_name(
        absl::StrCat(members.first, "+", members.count, "*", members.step));
    group.set_size(members.count);
    for (const uint32_t n : {members.first, members.count, members.step})
      group.add_members(n);
  }

  void Call(uint32_t rank, Members members, uint64_t number,
            const std::string& operation = "all_reduce",
            const std::string& argument = "") {
    CallSummary::Call& call = *at(rank).add_calls();
    call.set_group(summaries_[rank].groups_size());
    call.set_number(number);
    call.set_operation(operation);
    call.set_argument(argument);
    call.set_size(argument);
    Reach(rank, members, number);
  }

  void Receive(uint32_t rank, uint32_t peer) {
    at(rank).mutable_transfer()->set_peer(peer);
  }

  void WaitShare(uint32_t rank, Members members, int low, int high) {
    Reach(rank, members, 0);
    at(rank).mutable_wait_share()->set_low(low);
    at(rank).mutable_wait_share()->set_mean((low + high) / 2);
    at(rank).mutable_wait_share()->set_high(high);
  }

  JobCalls Job(const std::vector<uint32_t>& silent = {}) const {
    JobCalls job(summaries_.size());
    for (uint32_t rank = 0; rank < summaries_.size(); ++rank) {
      job.AddNode(hosts_[rank], rank, 1, summaries_[rank]);
      job.ranks()[rank].idle_for = absl::Seconds(60);
    }
    for (const uint32_t rank : silent) job.ranks()[rank].silent = true;
    return job;
  }

  std::string Text() const {
    return DiagnosisText(FindWait(Job(), absl::InfiniteDuration()).diagnosis);
  }
  std::vector<uint32_t> Culprits() const {
    return RanksIn(
        FindWait(Job(), absl::InfiniteDuration()).diagnosis.culprits().ranks());
  }
  bool Hangs(const std::vector<uint32_t>& silent) const {
    return FindWait(Job(silent), absl::Seconds(60)).is_hang;
  }
  std::vector<uint32_t> Slow(const std::vector<uint32_t>& known = {}) const {
    return RanksIn(FindSlowRanks(Job(), known).ranks().ranks());
  }

 private:
  std::vector<CallSummary> summaries_;
  std::deque<std::string> hosts_;
};

using List = std::vector<uint32_t>;
constexpr Members kFour = {0, 4};

TEST(WaitTest, NamesTheRankThatHasNotCome) {
  Ranks ranks(4);
  for (const uint32_t rank : {0, 1, 3}) ranks.Call(rank, kFour, 812);
  ranks.Reach(2, kFour, 811);
  EXPECT_EQ(
      ranks.Text(),
      "ranks 0-1,3 have waited 60 s in all-reduce 812 for rank 2 on gpu2");
  EXPECT_TRUE(ranks.Hangs({2}));
  EXPECT_FALSE(ranks.Hangs({0, 1, 3}));
}

TEST(WaitTest, ARankThatHasPassedTheCallIsNotAbsent) {
  Ranks ranks(4);
  ranks.Reach(0, kFour, 5);
  for (const uint32_t rank : {1, 3}) ranks.Call(rank, kFour, 5, "broadcast");
  EXPECT_EQ(ranks.Culprits(), List{2});
}

TEST(WaitTest, NobodyIsNamedWhileAnAbsentRankIsUnsure) {
  Ranks ranks(4);
  for (const uint32_t rank : {0, 1}) ranks.Call(rank, kFour, 5);
  ranks.at(3).set_state(CallSummary::Rank::UNSURE);
  EXPECT_EQ(ranks.Text(), "");
}

TEST(WaitTest, OneLivingRankAmongTheAbsentIsNoHang) {
  Ranks ranks(4);
  for (const uint32_t rank : {0, 1}) ranks.Call(rank, kFour, 5);
  EXPECT_FALSE(ranks.Hangs({3}));
  EXPECT_TRUE(ranks.Hangs({2, 3}));
}

TEST(WaitTest, FollowsGroupsAndTransfers) {
  Ranks ranks(4);
  ranks.Call(0, kFour, 9);
  ranks.Call(1, {1, 2, 2}, 30);
  ranks.Receive(3, 2);
  EXPECT_EQ(ranks.Text(),

            "rank 0 has waited 60 s in all-reduce 9 for rank 2 on gpu2; ranks "
            "1,3 wait in other calls");
}

TEST(WaitTest, OfTheAbsentTheOneThatHasExitedIsNamed) {
  Ranks ranks(4);
  for (const uint32_t rank : {0, 1}) ranks.Call(rank, kFour, 5);
  ranks.at(2).set_state(CallSummary::Rank::EXITED);
  EXPECT_EQ(ranks.Culprits(), List{2});
}

TEST(WaitTest, RanksThatOnlyWaitForADeadlockAreNotNamed) {
  Ranks ranks(4);
  ranks.Receive(0, 1);
  for (const uint32_t rank : {1, 2, 3}) ranks.Receive(rank, rank - 1);
  EXPECT_EQ(ranks.Culprits(), (List{0, 1}));
}

TEST(WaitTest, TheShortestCycleIsTheDeadlock) {
  Ranks ranks(4);
  for (const uint32_t rank : {0, 2}) ranks.Call(rank, kFour, 9);
  ranks.Call(1, {0, 2}, 9);
  ranks.Call(3, {1, 2, 2}, 9);
  EXPECT_EQ(ranks.Culprits(), (List{0, 1}));
}

TEST(WaitTest, OfTwoRanksThatWaitForEachOtherBothAreNamed) {
  Ranks ranks(4);
  for (const uint32_t rank : {0, 1, 2}) ranks.Call(rank, kFour, 9);
  ranks.Call(3, {2, 2}, 4, "all_gather");
  EXPECT_EQ(ranks.Text(),
            "ranks wait for each other: rank 2 on gpu2 in all-reduce 9; rank 3 "
            "on gpu3 in all-gather 4 of ranks 2-3");
  EXPECT_EQ(ranks.Culprits(), (List{2, 3}));
  EXPECT_TRUE(ranks.Hangs({}));
}

TEST(WaitTest, TheRankThatSkippedItsGroupsCallIsNamed) {
  Ranks ranks(8);
  for (const uint32_t rank : {0, 1, 3}) ranks.Call(rank, kFour, 9);
  for (const uint32_t rank : {2, 4, 5, 6, 7}) ranks.Call(rank, {0, 8}, 9);
  EXPECT_EQ(ranks.Culprits(), List{2});
}

TEST(WaitTest, TwoReceivesAreADeadlockButASendAndItsReceiveAreNot) {
  Ranks ranks(2);
  ranks.Receive(0, 1);
  ranks.Receive(1, 0);
  EXPECT_EQ(ranks.Culprits(), (List{0, 1}));
  ranks.at(1).mutable_transfer()->set_sends(true);
  EXPECT_EQ(ranks.Culprits(), List{});
}

TEST(WaitTest, NobodyIsToBlameForACallThatAllHaveBegun) {
  Ranks ranks(4);
  for (const uint32_t rank : {0, 1}) ranks.Call(rank, kFour, 6);
  for (const uint32_t rank : {2, 3}) ranks.Call(rank, kFour, 5);
  EXPECT_EQ(ranks.Text(),
            "ranks 2-3 on gpu[2-3] have waited 60 s in all-reduce 5, though no "
            "rank is "
            "missing from it; ranks 0-1 wait in other calls");
}

TEST(MismatchTest, NamesTheOddRankAndBothShapes) {
  Ranks ranks(4);
  for (uint32_t rank = 0; rank < 4; ++rank)
    ranks.Call(rank, kFour, 7, "all_reduce",
               rank == 2 ? "float32[8]" : "float32[4]");
  EXPECT_EQ(ranks.Text(),
            "in collective 7, rank 2 on gpu2 calls all-reduce with float32[8], "
            "but ranks "
            "0-1,3 on gpu[0-1,3] call all-reduce with float32[4]");
  EXPECT_EQ(ranks.Culprits(), List{2});
}

TEST(MismatchTest, OfTwoItNamesBoth) {
  Ranks ranks(2);
  ranks.Call(0, {0, 2}, 7, "barrier");
  ranks.Call(1, {0, 2}, 7);
  EXPECT_EQ(ranks.Culprits(), (List{0, 1}));
}

TEST(MismatchTest, AnUnknownOperationDiffersFromNone) {
  Ranks ranks(3);
  ranks.Call(0, {0, 3}, 7, "");
  ranks.Call(1, {0, 3}, 7);
  EXPECT_EQ(ranks.Text(),
            "ranks 0-1 have waited 60 s in all-reduce 7 for rank 2 on gpu2");
}

TEST(SlowTest, ARankMustBeLateInEveryPeriod) {
  Ranks ranks(4);
  for (const uint32_t rank : {0, 1, 3}) ranks.WaitShare(rank, kFour, 55, 75);
  ranks.WaitShare(2, kFour, 0, 10);
  EXPECT_EQ(ranks.Slow(), List{2});
  ranks.at(2).mutable_wait_share()->set_high(50);
  EXPECT_EQ(ranks.Slow(), List{});
  EXPECT_EQ(ranks.Slow(/*known=*/{2}), List{2});
}

TEST(SlowTest, RanksOfDifferentGroupsAreNotCompared) {
  Ranks ranks(4);
  for (const uint32_t rank : {0, 1}) ranks.WaitShare(rank, {0, 2}, 80, 90);
  for (const uint32_t rank : {2, 3}) ranks.WaitShare(rank, {2, 2}, 0, 10);
  EXPECT_EQ(ranks.Slow(), List{});
}

TEST(WaitMeterTest, APeriodNeedsBothTimeAndSteps) {
  for (const auto& [step, share_after] : {std::pair(absl::Milliseconds(10), 12),
                                          std::pair(absl::Seconds(1), 32)}) {
    WaitMeter meter(absl::Seconds(3));
    for (int second = 0; second <= share_after; ++second) {
      EXPECT_FALSE(meter.share());
      const uint64_t steps = absl::Seconds(second) / step;
      meter.Add({.steps = steps, .waited = 0.5 * static_cast<double>(steps)},
                absl::FromUnixSeconds(second));
    }
    EXPECT_EQ(meter.share().value_or(CallSummary::WaitShare()).mean(), 50);
  }
}

}  // namespace
}  // namespace muster
