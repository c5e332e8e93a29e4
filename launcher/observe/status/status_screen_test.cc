#include "launcher/observe/status/status_screen.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "launcher/base/wording.h"

namespace muster::remote_control {
namespace {

using proto::JobView;
using proto::RankReport;
using testing::Contains;
using testing::ContainsRegex;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr int64_t kSecond = 1'000'000;
constexpr uint64_t kGiB = uint64_t{1} << 30;

// No two ranks have the same pid, memory or silence.
struct FakeJob {
  FakeJob(uint32_t nodes, uint32_t each) : workers(each) {
    view.set_job_id("run7");
    view.set_state(JobView::RUNNING);
    view.set_master_host("gpu1");
    view.set_age_us(8040 * kSecond);
    view.set_generation(3);
    view.set_generation_age_us(720 * kSecond);
    view.set_restarts_used(2);
    view.set_max_restarts(5);
    view.set_min_nodes(nodes);
    view.set_max_nodes(nodes);
    view.set_members(nodes);
    view.set_world_size(nodes * workers);
    for (uint32_t n = 0; n < nodes; ++n) {
      JobView::Node& node = AddNode(JobView::Node::MEMBER);
      node.set_node_rank(n);
      node.set_first_rank(n * workers);
      answers[node.id()].set_generation(3);
      for (uint32_t i = 0; i < workers; ++i) {
        RankReport& report = *answers[node.id()].add_reports();
        report.set_rank(n * workers + i);
        report.set_state(RankReport::RUNNING);
        report.set_pid(4'000'000 + 7 * report.rank());
        report.set_resident_bytes(10 * kGiB +
                                  500'000 * uint64_t{report.rank()});
        report.set_gpu(absl::StrCat(i));
        report.set_silent_us(100'000 + 30 * report.rank());
      }
    }
  }

  JobView::Node& AddNode(JobView::Node::Place place) {
    JobView::Node& node = *view.add_nodes();
    node.set_id(view.nodes_size());
    node.set_host(absl::StrCat("gpu", node.id()));
    node.set_place(place);
    node.set_workers(workers);
    return node;
  }

  void AddFailure(uint32_t generation) {
    proto::Verdict& verdict = *view.add_verdicts();
    verdict.set_generation(generation);
    verdict.set_job_age_us(7320 * kSecond);
    verdict.mutable_first_failure()->set_rank(1);
    verdict.mutable_first_failure()->set_host("gpu1");
    verdict.mutable_first_failure()->set_exit_code(1);
    verdict.mutable_first_failure()->set_traceback(
        "Traceback:\n  step\nValueError: loss is NaN\n");
  }

  void ScrambleHosts() {
    for (JobView::Node& node : *view.mutable_nodes()) {
      node.set_host(absl::StrFormat("trainer-%xq.pods.cluster.example.org",
                                    node.id() * 0x9e3779b97f4a7c15));
    }
  }

  RankReport& Rank(uint32_t rank) {
    return *answers[rank / workers + 1].mutable_reports(rank % workers);
  }

  // Takes two samples, between which the heartbeats age, except those of
  // `quick`.
  JobStatus Sample(const std::vector<uint32_t>& quick = {}) {
    SlowRankFinder finder;
    JobStatus status = MakeJobStatus(view, answers);
    finder.Mark(status, absl::UnixEpoch());
    status = MakeJobStatus(view, answers);
    for (SeenRank& rank : status.ranks) {
      if (!rank.report.has_last_beat_us()) continue;
      const bool beats = std::ranges::count(quick, rank.number) > 0;
      rank.report.set_last_beat_us(
          beats ? kSecond / 10 : rank.report.last_beat_us() + 2 * kSecond);
    }
    finder.Mark(status, absl::UnixEpoch() + SlowRankFinder::kPatience);
    return status;
  }

  uint32_t workers;
  JobView view;
  std::map<uint64_t, proto::SteeringReply::Ranks> answers;
};

void ExpectToFit(const Lines& lines, const Screen& screen) {
  EXPECT_LT(lines.size(), screen.rows) << JoinLines(lines);
  for (const std::string& line : lines) {
    EXPECT_LE(WidthOf(Printable(line)), screen.columns) << line;
  }
}

TEST(StatusScreenTest, GivesEachRankOfASmallJobARow) {
  FakeJob job(2, 2);
  job.AddNode(JobView::Node::SPARE);
  job.AddFailure(2);
  EXPECT_EQ(JoinLines(StatusScreen(job.Sample(), {})),
            R"(job run7 is running, 2h14m old, with its master on gpu1
generation 3 for 12m: 4 ranks on 2 nodes; 2 of 5 restarts used

2 members  gpu[1-2]
1 spare    gpu3

RANK  STATE    HOST  PID      MEMORY  GPU  SILENT FOR
0     running  gpu1  4000000  10G     0    0.1s
1     running  gpu1  4000007  10G     1    0.1s
2     running  gpu2  4000014  10G     0    0.1s
3     running  gpu2  4000021  10G     1    0.1s

GEN  ENDED    WHY
2    12m ago  rank 1 on gpu1 exited with status 1: ValueError: loss is NaN
)");
}

TEST(StatusScreenTest, FoldsByNodeAndThenAltogether) {
  EXPECT_THAT(StatusScreen(FakeJob(8, 8).Sample(), {}),
              Contains("8-15   running  gpu2  various  10G     0-7  0.1s"));
  EXPECT_THAT(
      StatusScreen(FakeJob(1250, 8).Sample(), {}),
      Contains(
          "0-9999  running  gpu[1-1250]  various  10G-15G  0-7  0.1s-0.4s"));
}

TEST(StatusScreenTest, SinglesOutTheOddAmongTenThousand) {
  FakeJob job(1250, 8);
  job.ScrambleHosts();
  for (uint32_t rank = 0; rank < 10'000; ++rank) {
    job.Rank(rank).set_last_beat_us(rank == 4711 ? 45 * kSecond : rank);
  }
  job.Rank(17).set_state(RankReport::FROZEN);
  job.Rank(8000).set_resident_bytes(70 * kGiB);
  job.Rank(9001).set_state(RankReport::EXITED);
  job.Rank(9001).set_exit_status(137);
  job.answers.erase(101);
  const Lines lines = StatusScreen(job.Sample(), {});
  ExpectToFit(lines, {});
  for (const char* row :
       {"^17 +frozen .* 4000119 ", "^800-807 +no answer ",
        "^4711 +slow .* 4032977 .* 47s$", "^8000 +running .* 70G ",
        "^9001 +exited 137 ", "^0-16[-,0-9]* \\+[0-9]+ +running .* 10G-15G "}) {
    EXPECT_THAT(lines, Contains(ContainsRegex(row))) << JoinLines(lines);
  }
}

TEST(StatusScreenTest, FitsWhenAllIsWrongAtOnce) {
  FakeJob job(1250, 8);
  for (uint32_t rank = 0; rank < 10'000; ++rank) {
    RankReport& report = job.Rank(rank);
    report.set_state(static_cast<RankReport::State>(rank % 5));
    report.set_exit_status(rank % 7);
    report.set_resident_bytes(kGiB << rank % 9);
    report.set_gpu(absl::StrFormat("GPU-%08x-aaaa-bbbb", rank));
    report.set_last_beat_us(rank % 11 == 0 ? 900 * kSecond : 0);
  }
  job.answers.erase(7);
  for (int place = 0; place < JobView::Node::Place_ARRAYSIZE; ++place) {
    job.AddNode(static_cast<JobView::Node::Place>(place))
        .set_remark(std::string(300, 'x') + "\nmore");
  }
  job.ScrambleHosts();
  job.view.set_job_id(std::string(200, 'j'));
  job.view.set_master_host(job.view.nodes(0).host());
  job.view.set_detail(std::string(70, 'd') + " " + std::string(200, 'e'));
  for (uint32_t i = 1; i <= 10; ++i) job.AddFailure(i);
  const JobStatus status = job.Sample();
  for (const size_t columns : {40, 80, 200}) {
    const Screen screen = {.columns = columns, .has_colour = true};
    const Lines lines = StatusScreen(status, screen);
    ExpectToFit(lines, screen);
    EXPECT_THAT(lines, Each(Not(HasSubstr("\n"))));
  }
}

TEST(StatusScreenTest, FitsAtEverySize) {
  for (uint32_t nodes = 1; nodes < 30; ++nodes) {
    FakeJob job(nodes, 1 + nodes % 3);
    for (uint32_t i = 1; i <= nodes % 11; ++i) job.AddFailure(i);
    ExpectToFit(StatusScreen(job.Sample(), {}), {});
  }
}

TEST(StatusScreenTest, ColourChangesNothingElse) {
  FakeJob job(2, 2);
  job.Rank(1).set_state(RankReport::FROZEN);
  const std::string coloured =
      JoinLines(StatusScreen(job.Sample(), {.has_colour = true}));
  EXPECT_THAT(coloured, HasSubstr("\x1b[31mfrozen\x1b[0m"));
  EXPECT_EQ(Printable(coloured), JoinLines(StatusScreen(job.Sample(), {})));
}

TEST(StatusScreenTest, FullStatusFoldsAndClipsNothing) {
  FakeJob job(100, 2);
  job.ScrambleHosts();
  job.AddFailure(2);
  const Lines lines = FullStatus(job.Sample(), {});
  EXPECT_THAT(lines, Contains(HasSubstr(" running  ")).Times(200));
  EXPECT_THAT(lines, Contains(HasSubstr(job.view.nodes(99).host())).Times(3));
  EXPECT_THAT(lines, Contains("  Traceback:"));
}

TEST(JobStatusTest, IgnoresAnotherGenerationAndOtherNodesRanks) {
  FakeJob job(2, 1);
  job.answers[1].set_generation(2);
  job.Rank(1).set_rank(0);
  for (const SeenRank& rank : job.Sample().ranks) {
    EXPECT_EQ(rank.state, RankState::kStarting);
    EXPECT_EQ(rank.report.pid(), 0);
  }
}

// A negative age stands for a rank that has never beaten.
std::vector<uint32_t> SlowRanks(const std::vector<double>& ages,
                                const std::vector<uint32_t>& quick = {}) {
  FakeJob job(1, ages.size());
  for (uint32_t rank = 0; rank < ages.size(); ++rank) {
    if (ages[rank] >= 0) job.Rank(rank).set_last_beat_us(ages[rank] * kSecond);
  }
  std::vector<uint32_t> slow;
  for (const SeenRank& rank : job.Sample(quick).ranks) {
    if (rank.state == RankState::kSlow) slow.push_back(rank.number);
  }
  return slow;
}

TEST(SlowRankTest, IsOneThatStaysBehind) {
  EXPECT_THAT(SlowRanks({0.1, 30}, {0}), ElementsAre(1));
  EXPECT_THAT(SlowRanks({30, 0.1, 30, 0.2}, {1, 3}), ElementsAre(0, 2));
  // The others have got one step further, and wait for it.
  EXPECT_THAT(SlowRanks({600, 660, 600, 600}), ElementsAre(1));
}

TEST(SlowRankTest, IsNoneInAHealthyJob) {
  EXPECT_THAT(SlowRanks({59, 60, 59.5}), IsEmpty()) << "a long step";
  EXPECT_THAT(SlowRanks({0.1, 60}, {1}), IsEmpty()) << "at the end of one";
  EXPECT_THAT(SlowRanks({5, 15, 25, 35, 45, 55}), IsEmpty()) << "out of step";
  EXPECT_THAT(SlowRanks({300, -1, -1}), IsEmpty()) << "only rank 0 beats";
}

}  // namespace
}  // namespace muster::remote_control
