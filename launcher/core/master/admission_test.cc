// Whom a master welcomes.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/version.h"
#include "launcher/core/master/master.h"

namespace muster {
namespace {

using proto::MasterMessage;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr NodeId kHost = 1;
constexpr NodeId kOther = 2;
constexpr absl::Duration kJoinTimeout = absl::Seconds(5);

// A static job of three nodes, which only its host has joined.
class AdmissionTest : public testing::Test, private Master::Actions {
 protected:
  AdmissionTest() {
    proto::JobRules rules;
    rules.set_static_ranks(true);
    rules.set_min_nodes(3);
    rules.set_max_nodes(3);
    rules.set_node_multiple(1);
    rules.set_join_timeout_us(absl::ToInt64Microseconds(kJoinTimeout));
    rules.set_lease_us(15'000'000);
    master_.emplace(
        MasterIdentity{.master_id = 7, .host_node = kHost, .host = "n1"}, rules,
        static_cast<Master::Actions&>(*this));
    Join(HelloOf(kHost, /*node_rank=*/0));
  }

  Master& master() { return master_.value(); }

  proto::Hello HelloOf(NodeId node, uint32_t node_rank) {
    proto::Hello hello;
    hello.set_protocol(kProtocolVersion);
    hello.set_version(kVersion);
    hello.set_node_id(node);
    hello.set_node_rank(node_rank);
    hello.set_host(absl::StrCat("n", node));
    hello.set_pid(42);
    hello.set_workers(1);
    *hello.mutable_rules() = master().rules();
    return hello;
  }

  // On a new stream.
  LinkId Join(const proto::Hello& hello) {
    proto::AgentMessage message;
    *message.mutable_hello() = hello;
    message.mutable_hello()->set_stream_number(++last_link_);
    master().OnMessage(last_link_, message, now_);
    Pass(absl::ZeroDuration());
    return last_link_;
  }

  void BreakJustBeforeTheVerdict(LinkId link) {
    Pass(kJoinTimeout - absl::Milliseconds(1));
    master().OnClosed(link, now_);
    Pass(absl::Milliseconds(1));
    ASSERT_TRUE(master().closed());
  }

  void Pass(absl::Duration time) {
    now_ += time;
    while (master().next_tick() <= now_) master().Tick(now_);
  }

  std::map<LinkId, std::vector<MasterMessage>> heard_;
  std::set<LinkId> closed_;

 private:
  void Send(LinkId link, const MasterMessage& message) override {
    heard_[link].push_back(message);
  }
  void Close(LinkId link) override { closed_.insert(link); }
  void InviteEndpoint(const proto::Invite& /*invite*/) override {}
  void Invited(const proto::Invite& /*invite*/) override {}

  std::optional<Master> master_;
  absl::Time now_ = absl::UnixEpoch();
  LinkId last_link_ = 0;
};

TEST_F(AdmissionTest, AnotherProtocolIsRefusedWithBothVersionsNamed) {
  proto::Hello hello = HelloOf(kOther, /*node_rank=*/1);
  hello.set_protocol(kProtocolVersion + 1);
  hello.set_version("99.0.0");
  const LinkId link = Join(hello);
  ASSERT_THAT(heard_[link], SizeIs(1));
  EXPECT_EQ(heard_[link][0].dismiss().exit_status(), kExitUsage);
  EXPECT_THAT(heard_[link][0].dismiss().reason(),
              HasSubstr(absl::StrCat(
                  "n2 (pid 42) runs muster 99.0.0 (protocol ",
                  kProtocolVersion + 1, "), which cannot work with muster ",
                  kVersion, " (protocol ", kProtocolVersion, ") on n1.")));
  EXPECT_TRUE(closed_.contains(link));
}

TEST_F(AdmissionTest, AnotherReleaseWithTheSameProtocolIsWelcome) {
  proto::Hello hello = HelloOf(kOther, /*node_rank=*/1);
  hello.set_version("99.0.0");
  const LinkId link = Join(hello);
  ASSERT_THAT(heard_[link], SizeIs(1));
  EXPECT_TRUE(heard_[link][0].has_welcome());
  EXPECT_THAT(closed_, IsEmpty());
}

// Guarantee 5. Before any round, its hello does not show whose node it is.
TEST_F(AdmissionTest, AWaitingNodeThatDialsAgainGetsTheVerdictThatItMissed) {
  const proto::Hello hello = HelloOf(kOther, /*node_rank=*/1);
  BreakJustBeforeTheVerdict(Join(hello));
  const LinkId link = Join(hello);
  ASSERT_THAT(heard_[link], SizeIs(2));
  EXPECT_TRUE(heard_[link][1].conclusion().verdict().final());
}

TEST_F(AdmissionTest, ANodeThatNeverHadItsRankIsLeftForTheNextJob) {
  const proto::Hello hello = HelloOf(kOther, /*node_rank=*/0);
  BreakJustBeforeTheVerdict(Join(hello));
  const LinkId link = Join(hello);
  EXPECT_THAT(heard_[link], IsEmpty());
  EXPECT_TRUE(closed_.contains(link));
}

}  // namespace
}  // namespace muster
