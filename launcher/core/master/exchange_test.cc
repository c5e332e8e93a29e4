#include "launcher/core/master/exchange.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "launcher/core/master/placement.h"

namespace muster {
namespace {

using ::testing::HasSubstr;

constexpr uint64_t kRound = 2;

// Two nodes of one worker.
class ExchangeTest : public ::testing::Test {
 protected:
  void Arrive(uint32_t rank, uint64_t round, int nccl_version = 22809) {
    proto::ExchangeRequest request;
    request.set_round(round);
    request.mutable_arrival()->set_name("nccl");
    request.mutable_arrival()->mutable_members()->Add(members_.begin(),
                                                      members_.end());
    auto& attendee = *request.mutable_arrival()->add_attendees();
    attendee.set_rank(rank);
    if (rank == 0) attendee.set_value("id of 0");
    attendee.set_nccl_version(nccl_version);
    exchange_.OnRequest(generation_.members()[rank], request);
  }

  void MeetAmong(const RankSet& ranks) { members_ = ranks.Encode(); }

  const std::vector<proto::ExchangeReply>& replies() const { return replies_; }

 private:
  static Generation NewGeneration() {
    std::array<NodeRecord, 2> nodes;
    std::vector<NodeRecord*> members;
    for (NodeRecord& node : nodes) {
      members.push_back(&node);
      node.hello.set_node_id(members.size());
      node.hello.set_host("n" + std::to_string(members.size()));
      node.hello.set_workers(1);
    }
    proto::Start shared;
    shared.set_round(kRound);
    return {members, Assign(members, shared), absl::UnixEpoch()};
  }

  std::vector<uint32_t> members_;
  std::vector<proto::ExchangeReply> replies_;
  Generation generation_ = NewGeneration();
  KeyTable keys_;
  Exchange exchange_{generation_, keys_, [this](NodeId, const auto& reply) {
                       replies_.push_back(reply.exchange());
                     }};
};

TEST_F(ExchangeTest, HandsOutRank0sIdOnceAllHaveArrived) {
  Arrive(0, kRound);
  Arrive(0, kRound);
  EXPECT_TRUE(replies().empty());
  Arrive(1, kRound);
  Arrive(1, kRound);
  ASSERT_EQ(replies().size(), 3);
  for (const auto& reply : replies()) {
    EXPECT_THAT(reply.values(), testing::ElementsAre("id of 0"));
  }
}

TEST_F(ExchangeTest, AGroupWaitsForItsMembersAlone) {
  MeetAmong(RankSet::Of(std::array{1}));
  Arrive(0, kRound);
  EXPECT_TRUE(replies().empty());
  Arrive(1, kRound);
  ASSERT_FALSE(replies().empty());
  EXPECT_EQ(replies().back().error(), "");
  EXPECT_TRUE(replies().back().values().empty());
}

TEST_F(ExchangeTest, Guarantee2NothingFromAnEarlierGenerationCounts) {
  Arrive(0, kRound - 1);
  Arrive(1, kRound);
  EXPECT_TRUE(replies().empty());
}

TEST_F(ExchangeTest, WithholdsTheIdIfVersionsDiffer) {
  Arrive(0, kRound);
  Arrive(1, kRound, 22705);
  ASSERT_EQ(replies().size(), 2);
  EXPECT_TRUE(replies()[0].values().empty());
  EXPECT_THAT(replies()[0].error(),
              HasSubstr("2.27.5 in rank 1 on n2; 2.28.9 in rank 0 on n1"));
}

}  // namespace
}  // namespace muster
