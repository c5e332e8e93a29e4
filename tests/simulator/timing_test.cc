// The rules that depend on when things happen, each as a script on the
// simulated clock. Times count from the start of the first generation.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "launcher/core/rank_list.h"
#include "tests/simulator/cluster_operator.h"

namespace muster::simulator {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

constexpr char kTraceback[] =
    "Traceback (most recent call last):\nValueError: boom\n";
constexpr char kComplaint[] = "RuntimeError: Connection closed by peer\n";

// The signal came within a tenth of a second after that time.
MATCHER_P2(At, signal, seconds, "") {
  return arg.second == signal && arg.first > seconds - 0.01 &&
         arg.first < seconds + 0.1;
}

// By default, two nodes of one worker, with muster's default times.
class TimingTest : public testing::Test {
 protected:
  TimingTest() {
    rules().set_min_nodes(2);
    rules().set_max_nodes(2);
    rules().set_node_multiple(1);
    rules().set_join_timeout_us(600 * kSecond);
    rules().set_last_call_us(30 * kSecond);
    rules().set_lease_us(15 * kSecond);
    rules().set_last_generation_lease_us(300 * kSecond);
    rules().set_heartbeat_interval_us(5 * kSecond);
  }

  void TearDown() override { EXPECT_EQ(world().checker.violation(), ""); }

  proto::JobRules& rules() { return setup_.rules; }
  simulator::Setup& setup() { return setup_; }
  void SetSize(int min, int max) {
    rules().set_min_nodes(min);
    rules().set_max_nodes(max);
  }

  void Start(const std::function<void(Machine&, int)>& adjust = nullptr) {
    const int nodes = static_cast<int>(rules().max_nodes());
    setup_.machines = std::max(setup_.machines, nodes);
    admin_.emplace(world_.emplace(schedule_, setup_));
    // These tests check the blame themselves.
    world().checker.OnDisturbance();
    for (int i = 0; i < nodes; ++i) {
      if (adjust) adjust(world().machines[i], i);
      admin().Start(i);
    }
    ASSERT_TRUE(admin().WaitFor([&] { return world().checker.Runs(nodes); },
                                kSecond * 60));
    began_ = schedule_.now();
  }

  void RunTo(double seconds) {
    admin().Wait(began_ + static_cast<Micros>(seconds * kSecond) -
                 schedule_.now());
  }

  World& world() { return world_.value(); }
  Operator& admin() { return admin_.value(); }
  FakeNode& node(int machine) { return *admin().nodes()[machine]; }
  FakeWorkers& workers(int machine) { return node(machine).workers(); }

  std::vector<std::pair<double, int>> Signals(int machine,
                                              uint32_t local_rank = 0) {
    std::vector<std::pair<double, int>> signals;
    for (const auto& [at, signal] : workers(machine).at(local_rank).signals) {
      signals.emplace_back(static_cast<double>(at - began_) / kSecond, signal);
    }
    return signals;
  }

  void Forward(int machine, int signal) {
    node(machine).ToAgent(
        [signal](Agent& agent, absl::Time) { agent.OnForwardSignal(signal); });
  }

  // Every node must end with the same.
  proto::Verdict FinalVerdict() {
    admin().Wait(60 * kSecond);
    if (node(0).verdicts().empty()) {
      ADD_FAILURE() << "there is no verdict";
      return {};
    }
    const proto::Verdict& verdict = node(0).verdicts().back();
    for (const FakeNode* other : admin().nodes()) {
      EXPECT_EQ(other->exit_status(), verdict.exit_status());
      EXPECT_TRUE(!other->verdicts().empty() &&
                  other->verdicts().back().SerializeAsString() ==
                      verdict.SerializeAsString());
    }
    return verdict;
  }

 private:
  Schedule schedule_{/*seed=*/1, /*trace=*/nullptr};
  simulator::Setup setup_{.scripted = true};
  std::optional<World> world_;
  std::optional<Operator> admin_;
  Micros began_ = 0;
};

TEST_F(TimingTest, ARaiserThatIsSlowToExitIsNamedFirst) {
  Start();
  RunTo(1);
  workers(1).Print(0, kTraceback);
  RunTo(1.3);
  workers(0).End(0, 9);
  RunTo(10.9);
  workers(1).End(0, 1);
  const proto::Verdict verdict = FinalVerdict();
  EXPECT_THAT(Signals(1), IsEmpty());
  EXPECT_EQ(verdict.exit_status(), 1);
  EXPECT_EQ(verdict.first_failure().rank(), 1);
  EXPECT_THAT(verdict.first_failure().traceback(),
              HasSubstr("ValueError: boom"));
  EXPECT_EQ(RanksText(verdict.failed_after().ranks()), "rank 0");
}

TEST_F(TimingTest,
       Guarantee4ARankThatSurvivesItsTracebackIsSparedForTenSeconds) {
  Start();
  RunTo(1);
  workers(0).Print(0, kTraceback);
  RunTo(1.1);
  workers(1).End(0, 9);
  const proto::Verdict verdict = FinalVerdict();
  EXPECT_THAT(Signals(0), ElementsAre(At(SIGTERM, 11)));
  EXPECT_EQ(verdict.exit_status(), 9);
  EXPECT_EQ(RanksText(verdict.stopped().ranks()), "rank 0");
  EXPECT_EQ(verdict.first_failure().traceback(), "");
}

TEST_F(TimingTest, AnOldTracebackDoesNotCount) {
  Start();
  workers(0).IgnoreSignals();
  RunTo(1);
  workers(0).Print(0, kTraceback);
  RunTo(11.5);
  workers(1).End(0, 9);
  RunTo(11.8);
  workers(0).End(0, 8);
  EXPECT_EQ(FinalVerdict().exit_status(), 9);
  EXPECT_THAT(Signals(0), ElementsAre(At(SIGTERM, 11.5)));
}

TEST_F(TimingTest, TheVerdictQuotesTheLastLinesRatherThanAnOldTraceback) {
  Start();
  workers(0).Print(0, kTraceback);
  for (int line = 0; line < 20; ++line) workers(0).Print(0, "later\n");
  RunTo(11);
  workers(0).End(0, 8);
  EXPECT_THAT(FinalVerdict().first_failure().traceback(),
              testing::AllOf(HasSubstr("later"), Not(HasSubstr("boom"))));
}

TEST_F(TimingTest, TheLatestTracebackDatesAFailure) {
  Start();
  RunTo(1);
  workers(0).Print(0, kTraceback);
  RunTo(1.3);
  workers(1).End(0, 9);
  RunTo(1.6);
  workers(0).Print(0, kTraceback);
  workers(0).End(0, 1);
  EXPECT_EQ(FinalVerdict().first_failure().rank(), 1);
}

TEST_F(TimingTest, AfterAComplaintTheCauseHasThreeSecondsToShow) {
  Start();
  RunTo(5);
  workers(0).Print(0, kComplaint);
  workers(0).End(0, 1);
  RunTo(7.9);
  workers(1).End(0, 9);
  EXPECT_EQ(FinalVerdict().first_failure().rank(), 1);
  EXPECT_THAT(Signals(1), IsEmpty());
}

TEST_F(TimingTest, AComplaintIsTheCauseIfNoOtherShows) {
  Start();
  RunTo(5);
  workers(0).Print(0, kComplaint);
  workers(0).End(0, 1);
  EXPECT_EQ(FinalVerdict().first_failure().rank(), 0);
  EXPECT_THAT(Signals(1), ElementsAre(At(SIGTERM, 8)));
}

TEST_F(TimingTest, NobodyIsSparedOnceTheCauseHasShown) {
  SetSize(3, 3);
  Start();
  RunTo(5);
  workers(0).Print(0, kComplaint);
  workers(0).End(0, 1);
  RunTo(6);
  workers(2).End(0, 9);
  EXPECT_EQ(FinalVerdict().first_failure().rank(), 2);
  EXPECT_THAT(Signals(1), ElementsAre(At(SIGTERM, 6)));
}

TEST_F(TimingTest, ARunningWorkerHasNoDeadline) {
  Start();
  workers(0).End(0, 0);
  RunTo(3600);
  workers(1).End(0, 0);
  EXPECT_EQ(FinalVerdict().exit_status(), 0);
}

TEST_F(TimingTest, TheGracePeriodIsKeptExactly) {
  Start([](Machine& machine, int) { machine.grace = kSecond; });
  workers(0).IgnoreSignals();
  workers(1).IgnoreSignals();
  RunTo(5);
  node(1).SendSignal(SIGTERM);
  const proto::Verdict verdict = FinalVerdict();
  EXPECT_THAT(Signals(0), ElementsAre(At(SIGTERM, 5), At(SIGKILL, 6)));
  EXPECT_THAT(Signals(1), ElementsAre(At(SIGTERM, 5), At(SIGKILL, 6)));
  EXPECT_EQ(verdict.exit_status(), 143);
  EXPECT_THAT(
      verdict.notes(),
      Contains("ranks 0-1 outlasted --shutdown-timeout and got SIGKILL"));
}

TEST_F(TimingTest, ARestartWaitsForTheGracePeriod) {
  rules().set_max_restarts(1);
  Start([](Machine& machine, int) { machine.grace = 2 * kSecond; });
  workers(0).IgnoreSignals();
  RunTo(5);
  workers(1).End(0, 1);
  RunTo(6.99);
  EXPECT_THAT(Signals(0), ElementsAre(At(SIGTERM, 5)));
  EXPECT_EQ(workers(1).start().generation(), 1);
  RunTo(7.1);
  EXPECT_EQ(workers(1).start().generation(), 2);
  EXPECT_EQ(workers(1).start().restarts_used(), 1);
}

TEST_F(TimingTest, Guarantee5ASignalledHostWaitsForANodeWithMoreGrace) {
  Start([](Machine& machine, int i) {
    machine.grace = i == 0 ? kSecond / 10 : 20 * kSecond;
  });
  workers(1).IgnoreSignals();
  RunTo(5);
  node(0).SendSignal(SIGTERM);
  RunTo(24);
  EXPECT_TRUE(node(0).alive());
  workers(1).End(0, 0);
  EXPECT_EQ(FinalVerdict().exit_status(), 143);
  EXPECT_THAT(Signals(1), ElementsAre(At(SIGTERM, 5)));
}

TEST_F(TimingTest, OneSignalToEachNodeWithinTwoSecondsCountsOnce) {
  Start();
  for (const auto& [seconds, machine] : std::vector<std::pair<double, int>>{
           {5, 0}, {6.9, 1}, {20, 0}, {22.1, 1}, {40, 0}, {40.5, 0}}) {
    RunTo(seconds);
    Forward(machine, SIGUSR1);
  }
  RunTo(40.7);
  Forward(1, SIGUSR2);
  RunTo(41);
  for (const int machine : {0, 1}) {
    EXPECT_THAT(
        Signals(machine),
        ElementsAre(At(SIGUSR1, 5), At(SIGUSR1, 20), At(SIGUSR1, 22.1),
                    At(SIGUSR1, 40), At(SIGUSR1, 40.5), At(SIGUSR2, 40.7)));
  }
}

TEST_F(TimingTest, NobodyTakesOverWithoutAQuorum) {
  SetSize(1, 3);
  rules().set_failover(true);
  Start();
  world().Partition(0b01);
  world().Partition(0b10);
  RunTo(31);
  const auto any_runs = [&] {
    return workers(0).any_alive() || workers(1).any_alive() ||
           workers(2).any_alive();
  };
  EXPECT_FALSE(admin().WaitFor(any_runs, 300 * kSecond));
  world().network.Heal();
  EXPECT_TRUE(admin().Settle());
}

TEST_F(TimingTest, AMasterThatWasStoppedBehindAPartitionBeginsNoSecondJob) {
  SetSize(1, 3);
  rules().set_failover(true);
  Start();
  world().Partition(0b1);
  node(0).SendSignal(SIGTERM);
  RunTo(60);
  ASSERT_FALSE(node(0).alive());
  admin().StartReplacement(0);
  RunTo(600);
  EXPECT_FALSE(workers(0).any_alive());
  EXPECT_THAT(node(0).console().back().text,
              HasSubstr("may still be running on n[1-2]"));
  world().network.Heal();
  RunTo(605);
  EXPECT_TRUE(world().checker.Runs(3));
  EXPECT_EQ(world().checker.jobs(), 1);
}

TEST_F(TimingTest, AJobIsNotStoppedForAReturningNodeUntilThatCanStart) {
  SetSize(1, 3);
  rules().set_failover(true);
  Start();
  world().Partition(0b100);
  RunTo(60);
  world().network.Heal();
  ASSERT_TRUE(
      admin().WaitFor([&] { return !workers(0).any_alive(); }, 60 * kSecond));
  EXPECT_TRUE(
      admin().WaitFor([&] { return world().checker.Runs(3); }, kSecond));
}

// The checker sees to guarantee 3.
TEST_F(TimingTest, ANodeThatNeverHeardOfItsDismissalStillCountsAsAVoter) {
  SetSize(1, 3);
  rules().set_failover(true);
  Start();
  world().Partition(0b1, /*one_way=*/true);
  node(1).ToAgent([](Agent& agent, absl::Time) { agent.OnUnfit("no GPU"); });
  RunTo(300);
  EXPECT_FALSE(workers(0).any_alive());
  EXPECT_TRUE(workers(2).any_alive());
}

TEST_F(TimingTest, AJobThatWasKilledEverywhereBeginsAnewAfterTwoLeases) {
  SetSize(1, 3);
  rules().set_failover(true);
  Start();
  for (FakeNode* killed : admin().nodes()) killed->Kill();
  admin().StartMissing();
  RunTo(30);
  EXPECT_FALSE(workers(0).any_alive());
  RunTo(34);
  EXPECT_TRUE(world().checker.Runs(3));
}

TEST_F(TimingTest, ANodeThatIsSilentDuringAStopIsNamedBeforeItsLeaseIsOver) {
  rules().set_max_restarts(1);
  Start();
  world().PowerOff(1);
  workers(0).End(0, 1);
  RunTo(8);
  ASSERT_THAT(node(0).console(), Not(IsEmpty()));
  EXPECT_THAT(node(0).console().back().text,
              HasSubstr("no answer from n1. Waiting up to 9"));
}

class NoReplacementsTest : public TimingTest {
 protected:
  NoReplacementsTest() {
    rules().set_no_replacements(true);
    rules().set_max_restarts(3);
  }

  // The checker takes it for a fault if a job with restarts left ends.
  void StartAndExpectAnEnd() {
    Start();
    world().checker.OnExcuse();
  }
};

TEST_F(NoReplacementsTest, AJobThatIsTooSmallEndsWithinSeconds) {
  StartAndExpectAnEnd();
  node(1).Kill();
  RunTo(4);
  EXPECT_EQ(node(0).exit_status(), kExitUnavailable);
  EXPECT_THAT(node(0).verdicts().back().detail(), HasSubstr("no replacement"));
}

TEST_F(NoReplacementsTest,
       TheFirstGenerationWaitsForTheSparesUntilTheLastCall) {
  rules().set_started_nodes(3);
  Start();
  EXPECT_NEAR(world().schedule.now(), 30 * kSecond, kSecond);
}

TEST_F(NoReplacementsTest, AJobEndsWithItsMaster) {
  StartAndExpectAnEnd();
  node(0).Kill();
  RunTo(2);
  EXPECT_EQ(node(1).exit_status(), kExitUnavailable);
}

TEST_F(NoReplacementsTest, ASilentMasterGetsTwoLeases) {
  StartAndExpectAnEnd();
  world().PowerOff(0);
  RunTo(20);
  EXPECT_TRUE(node(1).alive());
  RunTo(31);
  EXPECT_EQ(node(1).exit_status(), kExitUnavailable);
}

TEST_F(NoReplacementsTest, AnElasticJobShrinksAndTakesBackWhoWasCutOff) {
  SetSize(1, 2);
  Start();
  world().Partition(0b10);
  RunTo(100);
  EXPECT_TRUE(world().checker.Runs(1));
  world().network.Heal();
  RunTo(120);
  EXPECT_TRUE(world().checker.Runs(2));
}

// Four ranks on two nodes, with the probe.
class DiagnosisTest : public TimingTest {
 protected:
  void StartWithCalls() {
    setup().reports_calls = true;
    Start([](Machine& machine, int) { machine.workers = 2; });
  }

  std::vector<std::string> Said(int machine) {
    std::vector<std::string> lines;
    for (const FakeNode::Line& line : node(machine).console())
      lines.push_back(line.text);
    return lines;
  }
};

TEST_F(DiagnosisTest, AWaitIsToldAfterAMinuteAndEndsNoJob) {
  StartWithCalls();
  RunTo(5);
  workers(1).HoldUp(Stall::Kind::kAbsent);
  RunTo(64.9);
  EXPECT_THAT(Said(0), Not(Contains(HasSubstr("waited"))));
  RunTo(3600);
  EXPECT_THAT(Said(0), Contains(HasSubstr("waited")).Times(1));
  EXPECT_THAT(Said(0), Contains(testing::ContainsRegex(
                           "waited 60 s in all-reduce .* for rank 2 on n1")));
  workers(1).Resume();
  RunTo(3603);
  EXPECT_THAT(Said(1), Contains("that wait has ended"));
  EXPECT_THAT(Signals(0), IsEmpty());
}

TEST_F(DiagnosisTest, ASuspensionIsNoPartOfAWait) {
  StartWithCalls();
  workers(1).HoldUp(Stall::Kind::kAbsent);
  RunTo(10);
  for (const int machine : {0, 1}) node(machine).SuspendWhole(true);
  RunTo(1000);
  for (const int machine : {0, 1}) node(machine).SuspendWhole(false);
  RunTo(1040);
  EXPECT_THAT(Said(0), Not(Contains(HasSubstr("waited"))));
  RunTo(1060);
  EXPECT_THAT(Said(0), Contains(HasSubstr("waited 60 s")));
}

TEST_F(DiagnosisTest, OnlyTheAwaitedRanksSilenceMakesAHang) {
  setup().hang_timeout = 100 * kSecond;
  StartWithCalls();
  workers(1).HoldUp(Stall::Kind::kAbsent);
  RunTo(1000);
  EXPECT_THAT(Signals(0), IsEmpty());
  workers(1).HangOne();
  RunTo(1099);
  EXPECT_THAT(Signals(0), IsEmpty());
  const proto::Verdict verdict = FinalVerdict();
  EXPECT_EQ(verdict.cause(), proto::Verdict::HUNG);
  EXPECT_EQ(RanksText(verdict.diagnosis().culprits().ranks()), "rank 2");
}

TEST_F(DiagnosisTest, DifferentCallsOfAllMembersAreAHangWithoutATimeout) {
  StartWithCalls();
  world().checker.OnHang(workers(1).generation());
  world().checker.OnCulprit(workers(1).generation(), 2);
  workers(1).HoldUp(Stall::Kind::kMismatch);
  RunTo(59);
  EXPECT_THAT(Signals(0), IsEmpty());
  EXPECT_EQ(FinalVerdict().diagnosis().kind(), proto::Diagnosis::MISMATCH);
}

TEST_F(DiagnosisTest, OnlyARankThatWaitsForADeadOneGetsNoGrace) {
  StartWithCalls();
  for (const int machine : {0, 1}) workers(machine).IgnoreSignals();
  workers(0).HoldUp(Stall::Kind::kAbsent);
  RunTo(5);
  workers(1).End(1, 9);
  RunTo(6);
  // Rank 2 waits for all ranks, rank 1 only for rank 0, and that for nobody.
  EXPECT_FALSE(workers(1).at(0).alive);
  EXPECT_TRUE(workers(0).at(0).alive);
  EXPECT_TRUE(workers(0).at(1).alive);
  EXPECT_THAT(
      FinalVerdict().notes(),
      Contains(HasSubstr("rank 2 waited in a call that could not end")));
}

TEST_F(DiagnosisTest, IfTheWrongEndOfALinkWasReplacedTheOtherIsNext) {
  SetSize(3, 3);
  rules().set_max_restarts(2);
  setup().machines = 4;
  Start();
  admin().Start(3);
  for (const int partner : {2, 3}) {
    admin().Wait(20 * kSecond);
    ASSERT_TRUE(workers(partner).running());
    world().bad_link = {1, partner};
    workers(0).Print(0, kComplaint);
    workers(0).End(0, 1);
  }
  admin().Wait(20 * kSecond);
  EXPECT_FALSE(workers(1).running());
  EXPECT_TRUE(workers(2).running());
}

TEST_F(DiagnosisTest, ABadLinkIsNamedAndNotTheRankThatComplained) {
  SetSize(3, 3);
  Start();
  world().bad_link = {0, 1};
  workers(2).Print(0, kComplaint);
  workers(2).End(0, 1);
  EXPECT_EQ(FinalVerdict().detail(),
            "the link between n0 and n1 is bad: no answer");
}

}  // namespace
}  // namespace muster::simulator
