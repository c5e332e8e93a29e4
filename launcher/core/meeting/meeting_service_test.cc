#include "launcher/core/meeting/meeting_service.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <vector>

namespace muster {
namespace {

using ::testing::HasSubstr;

// Two nodes of one worker.
class MeetingServiceTest : public ::testing::Test {
 protected:
  void Arrive(uint32_t rank, int nccl_version = 22809) {
    proto::LibraryRequest request;
    request.mutable_arrival()->set_name("nccl");
    request.mutable_arrival()->mutable_members()->Add(members_.begin(),
                                                      members_.end());
    auto& attendee = *request.mutable_arrival()->add_attendees();
    attendee.set_rank(rank);
    if (rank == 0) attendee.set_value("id of 0");
    attendee.set_nccl_version(nccl_version);
    service_.OnArrival(layout_.nodes[rank], request.arrival());
  }

  void MeetAmong(const RankSet& ranks) { members_ = ranks.Encode(); }

  const std::vector<proto::MeetingResult>& replies() const { return replies_; }

 private:
  std::vector<uint32_t> members_;
  std::vector<proto::MeetingResult> replies_;  // one for each node
  RankLayout layout_{{{.id = 1, .host = "n1", .first_rank = 0, .workers = 1},
                      {.id = 2, .host = "n2", .first_rank = 1, .workers = 1}}};
  MeetingService service_{
      layout_, nullptr, [this](const auto& nodes, const auto& result) {
        replies_.insert(replies_.end(), nodes.size(), result);
      }};
};

TEST_F(MeetingServiceTest, HandsOutRank0sIdOnceAllHaveArrived) {
  Arrive(0);
  Arrive(0);
  EXPECT_TRUE(replies().empty());
  Arrive(1);
  Arrive(1);
  ASSERT_EQ(replies().size(), 3);
  for (const auto& reply : replies()) {
    EXPECT_THAT(reply.values(), testing::ElementsAre("id of 0"));
  }
}

TEST_F(MeetingServiceTest, AGroupWaitsForItsMembersAlone) {
  MeetAmong(RankSet::Of(std::array{1}));
  Arrive(0);
  EXPECT_TRUE(replies().empty());
  Arrive(1);
  ASSERT_FALSE(replies().empty());
  EXPECT_EQ(replies().back().error(), "");
  EXPECT_TRUE(replies().back().values().empty());
}

TEST_F(MeetingServiceTest, WithholdsTheIdIfVersionsDiffer) {
  Arrive(0);
  Arrive(1, 22705);
  ASSERT_EQ(replies().size(), 2);
  EXPECT_TRUE(replies()[0].values().empty());
  EXPECT_THAT(replies()[0].error(),
              HasSubstr("2.27.5 in rank 1 on n2; 2.28.9 in rank 0 on n1"));
}

}  // namespace
}  // namespace muster
