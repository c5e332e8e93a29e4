#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "launcher/observe/status/found_jobs.h"
#include "launcher/observe/status/log_lines.h"
#include "launcher/observe/status/node_names.h"
#include "launcher/observe/status/screen.h"
#include "launcher/observe/status/stack_groups.h"

namespace muster::remote_control {
namespace {

using proto::JobView;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(ClipTest, CountsWhatItLeavesOut) {
  const std::vector<uint32_t> numbers = {0, 1, 2, 10, 11, 20, 30, 40};
  EXPECT_EQ(ClipNumbers(numbers, 18), "0-2,10-11,20,30,40");
  EXPECT_EQ(ClipNumbers(numbers, 14), "0-2,10-11 +3");
  EXPECT_EQ(ClipNumbers(numbers, 5), "0 +7");
  EXPECT_EQ(ClipHosts({"n2.example.org", "n1.example.org"}, 10), "n[1-2]");
  EXPECT_EQ(ClipHosts({"beta", "alpha", "gamma", "beta"}, 10), "alpha +2");
  EXPECT_EQ(ClipHosts({"trainer-worker-x7k2p"}, 12), "tra...-x7k2p");
}

TEST(ClipTest, KeepsCharactersWhole) {
  EXPECT_EQ(Clip("größer als", 7), "größ...");
  EXPECT_EQ(Clip("学習ジョブ", 8), "学習...");
  EXPECT_EQ(Clip("a\nb", 3), "a b");
  EXPECT_EQ(Clip("abc", 0), "");
}

TEST(BriefBytesTest, TakesAtMostFourColumns) {
  EXPECT_EQ(BriefBytes(999), "999B");
  EXPECT_EQ(BriefBytes(1000), "1.0K");
  EXPECT_EQ(BriefBytes(10'230), "10K");
  EXPECT_EQ(BriefBytes(UINT64_MAX), "16E");
}

class LogLinesTest : public testing::Test {
 protected:
  static void Add(LogLines& lines, uint32_t rank, uint64_t offset,
                  const std::string& text) {
    proto::LogPiece piece;
    piece.set_rank(rank);
    piece.set_offset(offset);
    piece.set_text(text);
    lines.Add(piece, "n", absl::UnixEpoch());
  }

  LogLines labelled_{LogLines::Form::kLabelled, {}};
  LogLines plain_{LogLines::Form::kPlain, {}};
};

TEST_F(LogLinesTest, JoinsTheHalvesOfALine) {
  Add(labelled_, 0, 0, "one\ntw");
  Add(labelled_, 1, 0, "other\n");
  labelled_.Release(absl::UnixEpoch());
  Add(labelled_, 0, 6, "o\n");
  EXPECT_EQ(labelled_.TakeText(), "[n:0] one\n[n:1] other\n[n:0] two\n");
}

TEST_F(LogLinesTest, LabelsAnInterruptedLineAgain) {
  Add(labelled_, 0, 0, "10%");
  labelled_.Release(absl::InfiniteFuture());
  Add(labelled_, 0, 3, " 20%");
  labelled_.Release(absl::InfiniteFuture());
  Add(labelled_, 1, 0, "other\n");
  Add(labelled_, 0, 7, " 30%");
  labelled_.Finish();
  EXPECT_EQ(labelled_.TakeText(), "[n:0] 10% 20%\n[n:1] other\n[n:0]  30%\n");
}

TEST_F(LogLinesTest, ChangesNoByteOfOneStream) {
  const std::string bytes("\x1b[1m\xff\0\r\nend", 11);
  Add(plain_, 0, 0, bytes);
  plain_.Finish();
  EXPECT_EQ(plain_.TakeText(), bytes);
}

TEST_F(LogLinesTest, DropsRepeatsAndCountsGaps) {
  Add(plain_, 3, 100, "a\nb");
  Add(plain_, 3, 100, "a\n");
  Add(plain_, 3, 102, "b\nc");
  Add(plain_, 3, 110, "d\n");
  EXPECT_EQ(plain_.TakeText(), "a\nb\nc\nd\n");
  const LogLines::Gaps gaps = plain_.TakeGaps();
  EXPECT_EQ(gaps.bytes, 105);
  EXPECT_THAT(gaps.ranks, ElementsAre(3));
}

TEST(LogTailTest, KeepsTheLastLinesAndCountsNoGap) {
  const auto last = [](size_t count, const std::string& text) {
    LogLines lines(LogLines::Form::kPlain, {});
    proto::LogPiece piece;
    piece.set_offset(1000);
    piece.set_text(text);
    lines.AddLast(count, piece, "n", absl::UnixEpoch());
    lines.Add(piece, "n", absl::UnixEpoch());
    lines.Finish();
    EXPECT_EQ(lines.TakeGaps().bytes, 0);
    return lines.TakeText();
  };
  EXPECT_EQ(last(2, "a\nb\nc\n"), "b\nc\n");
  EXPECT_EQ(last(2, "a\n\nc"), "\nc");
  EXPECT_EQ(last(5, "\nb\n"), "\nb\n");
  EXPECT_EQ(last(0, "a\n"), "");
}

JobView JobOn(const std::vector<std::string>& hosts) {
  JobView job;
  for (const std::string& host : hosts) {
    JobView::Node& node = *job.add_nodes();
    node.set_host(host);
    node.set_id(job.nodes_size());
    node.set_pid(100 + job.nodes_size());
  }
  return job;
}

TEST(StacksTest, AreJoinedAcrossNodesWithTheRarestFirst) {
  std::map<uint64_t, proto::SteeringReply::Stacks> answers;
  for (uint32_t rank = 0; rank < 4; ++rank) {
    proto::NodeStatus::Stack& stack = *answers[rank / 2 + 1].add_stacks();
    stack.add_ranks(rank);
    stack.set_text(rank == 2 ? "read\nmain" : "all_reduce\nmain");
  }
  EXPECT_THAT(StacksScreen(GroupStacks(JobOn({"n1", "n2"}), answers), {}),
              ElementsAre("rank 2 on n2:", "  read", "  main", "",
                          "ranks 0-1,3 on n[1-2]:", "  all_reduce", "  main"));
}

TEST(NodeNamesTest, AreHostsListsOrSingleAgents) {
  const JobView job = JobOn({"n1.a", "n1.a", "n2.a", "n3.a", "n3.b", "n10"});
  const auto find = [&](const std::string& name) {
    const auto nodes = FindNodes(job, {name});
    if (!nodes.ok()) return std::string(nodes.status().message());
    std::string ids;
    for (const JobView::Node* node : *nodes) ids += std::to_string(node->id());
    return ids;
  };
  EXPECT_EQ(find("n1"), "12");
  EXPECT_EQ(find("n1:102"), "2");
  EXPECT_EQ(find("n3.b,n[1-2]"), "1235");
  EXPECT_THAT(find("n3"), HasSubstr("Give the whole name"));
  EXPECT_THAT(find("n1:103"), HasSubstr("no node 'n1:103'"));
  EXPECT_THAT(find("n2,n"), HasSubstr("no node 'n'"));
}

// The id of the chosen job, or else the error's code.
std::string Choose(const std::vector<std::string>& ids, const std::string& id,
                   Intent intent) {
  FoundJobs found;
  for (const std::string& each : ids)
    found.jobs.push_back({each, {7}, "", "", JobView()});
  const auto job = ChooseJob(found, id, intent);
  return job.ok() ? (*job)->id : absl::StatusCodeToString(job.status().code());
}

TEST(ChooseJobTest, GuessesOnlyForALook) {
  using enum Intent;
  const std::string uuid = "7f3a1c2e-0000-4000-8000-000000000000";
  EXPECT_EQ(Choose({}, "", kInspect), "NOT_FOUND");
  EXPECT_EQ(Choose({"a"}, "", kChange), "a");
  EXPECT_EQ(Choose({"a", "b"}, "", kInspect), "INVALID_ARGUMENT");
  EXPECT_EQ(Choose({"job1", "job10"}, "job1", kChange), "job1");
  EXPECT_EQ(Choose({"none", "none"}, "none", kInspect), "INVALID_ARGUMENT");
  EXPECT_EQ(Choose({"job10"}, "job1", kInspect), "job10");
  EXPECT_EQ(Choose({"job10"}, "job1", kChange), "NOT_FOUND");
  EXPECT_EQ(Choose({uuid, "b"}, "7f3a", kChange), uuid);
  // An agent that does not answer may be the one that is meant.
  EXPECT_EQ(Choose({"", "a"}, "", kInspect), "a");
  EXPECT_EQ(Choose({"", "a"}, "", kChange), "INVALID_ARGUMENT");
}

}  // namespace
}  // namespace muster::remote_control
