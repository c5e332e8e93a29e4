#include "launcher/core/daemon/saved_job.h"

#include <gtest/gtest.h>

#include "launcher/core/rank_list.h"

namespace muster {
namespace {

TEST(SavedJobTest, ListsThatWereStoredAsTextOpenWhole) {
  proto::SavedJobWithTextLists texts;
  auto& lists = *texts.mutable_conclusion()->mutable_verdict();
  lists.mutable_failed_after()->set_ranks("3");
  lists.mutable_stopped()->set_ranks("0-2,7, and 950 more");
  lists.add_stacks()->set_ranks("4-5");
  proto::SavedJob rest;
  rest.mutable_conclusion()->mutable_verdict()->mutable_stopped()->set_hosts(
      "gpu[1-2], and 9 more");

  // Parsing two messages in a row merges them.
  std::string bytes = texts.SerializeAsString() + rest.SerializeAsString();
  for (int restarts = 0; restarts < 2; ++restarts) {
    proto::SavedJob job;
    ASSERT_TRUE(ParseSavedJob(bytes, job));
    const proto::Verdict& verdict = job.conclusion().verdict();
    EXPECT_EQ(RanksText(verdict.failed_after().ranks()), "rank 3");
    EXPECT_EQ(RanksText(verdict.stopped().ranks()),
              "ranks 0-2,7, and 950 more");
    EXPECT_EQ(verdict.stopped().hosts(), "gpu[1-2]");
    EXPECT_EQ(verdict.stopped().omitted_hosts(), 9);
    EXPECT_EQ(RanksText(verdict.stacks(0).ranks()), "ranks 4-5");
    bytes = job.SerializeAsString();
  }
}

}  // namespace
}  // namespace muster
