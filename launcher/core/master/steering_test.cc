#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <map>
#include <optional>
#include <vector>

#include "common/version.h"
#include "launcher/core/master/master.h"
#include "proto/steering.pb.h"

namespace muster {
namespace {

using proto::NodeStatus;
using proto::SteeringReply;
using proto::SteeringRequest;
using proto::Verdict;
using ::testing::AnyOf;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr LinkId kHost = 101;
constexpr LinkId kOther = 102;
constexpr LinkId kSpare = 103;
constexpr LinkId kVisitor = 109;

// A job of two nodes without restarts. A node's id is that of its link.
class SteeringTest : public testing::Test, private Master::Actions {
 protected:
  void Form(bool has_secret) {
    proto::JobRules rules;
    rules.set_min_nodes(2);
    rules.set_max_nodes(2);
    rules.set_node_multiple(1);
    rules.set_join_timeout_us(60'000'000);
    rules.set_lease_us(15'000'000);
    rules.set_last_generation_lease_us(300'000'000);
    master_.emplace(
        MasterIdentity{
            .master_id = 7, .host_node = kHost, .has_secret = has_secret},
        rules, static_cast<Master::Actions&>(*this));
    Join(kHost);
    Join(kOther);
    Report(kHost, NodeStatus::READY);
    Report(kOther, NodeStatus::READY);
  }

  Master& master() { return master_.value(); }

  void Join(LinkId link) {
    proto::AgentMessage message;
    proto::Hello& hello = *message.mutable_hello();
    hello.set_protocol(kProtocolVersion);
    hello.set_node_id(link);
    hello.set_host("n" + std::to_string(link));
    hello.set_workers(1);
    hello.set_stream_number(++streams_);
    *hello.mutable_rules() = master().rules();
    Deliver(link, message);
  }

  void Report(LinkId link, NodeStatus::Phase phase, bool stop_seen = false) {
    proto::AgentMessage message;
    NodeStatus& status = *message.mutable_status();
    status.set_master_id(7);
    status.set_round(prepared_[link].round());
    status.set_phase(phase);
    status.mutable_outcome()->set_stop_seen(stop_seen);
    status.mutable_outcome()->set_succeeded(phase == NodeStatus::ENDED &&
                                            !stop_seen);
    Deliver(link, message);
  }

  void Deliver(LinkId link, const proto::AgentMessage& message) {
    master().OnMessage(link, message, now_);
    Pass(absl::ZeroDuration());
  }

  void Pass(absl::Duration time) {
    now_ += time;
    while (master().next_tick() <= now_) master().Tick(now_);
  }

  // The refusal, if any.
  std::string Ask(LinkId link, SteeringRequest request) {
    request.set_tag(1);
    proto::AgentMessage message;
    message.mutable_request()->set_body(request.SerializeAsString());
    reply_.Clear();
    Deliver(link, message);
    return reply_.refusal();
  }

  static SteeringRequest Restart() {
    SteeringRequest request;
    request.mutable_restart();
    return request;
  }

  static SteeringRequest Drain(NodeId node) {
    SteeringRequest request;
    request.mutable_drain()->add_nodes(node);
    return request;
  }

  void EndAsTold() {
    Report(kHost, NodeStatus::ENDED, /*stop_seen=*/true);
    Report(kOther, NodeStatus::ENDED, /*stop_seen=*/true);
  }

  absl::Time now_ = absl::UnixEpoch();
  std::map<LinkId, proto::Prepare> prepared_;
  std::map<LinkId, int> dismissed_;
  std::map<LinkId, Verdict> verdicts_;
  std::vector<LinkId> replied_to_;
  SteeringReply reply_;

 private:
  void Send(LinkId link, const proto::MasterMessage& message) override {
    if (message.has_prepare()) prepared_[link] = message.prepare();
    if (message.has_dismiss())
      dismissed_[link] = message.dismiss().exit_status();
    if (message.has_conclusion())
      verdicts_[link] = message.conclusion().verdict();
    if (message.has_reply()) replied_to_.push_back(link);
    if (SteeringReply reply;
        reply.ParseFromString(message.reply().body()) && reply.tag() != 0) {
      reply_ = reply;
    }
  }
  void Close(LinkId /*link*/) override {}
  void InviteEndpoint(const proto::Invite& /*invite*/) override {}
  void Invited(const proto::Invite& /*invite*/) override {}

  std::optional<Master> master_;
  uint64_t streams_ = 0;
};

TEST_F(SteeringTest, WithoutASecretOnlyMembersSteer) {
  Form(/*has_secret=*/false);
  Join(kSpare);
  EXPECT_THAT(Ask(kVisitor, Restart()), HasSubstr("no secret"));
  EXPECT_THAT(Ask(kSpare, Restart()), HasSubstr("no secret"));
  EXPECT_EQ(Ask(kOther, Restart()), "");
}

// With a member's id, the visitor could say hello in its place.
TEST_F(SteeringTest, WithoutASecretAVisitorLearnsNoNodeId) {
  Form(/*has_secret=*/false);
  SteeringRequest describe;
  describe.mutable_describe();
  Ask(kOther, describe);
  EXPECT_EQ(reply_.job().nodes(0).id(), kHost);
  Ask(kVisitor, describe);
  ASSERT_EQ(reply_.job().nodes_size(), 2);
  for (const auto& node : reply_.job().nodes()) {
    EXPECT_THAT(node.id(), Not(AnyOf(kHost, kOther)));
  }
}

TEST_F(SteeringTest, ARestartCostsNoRestart) {
  Form(/*has_secret=*/true);
  EXPECT_EQ(Ask(kVisitor, Restart()), "");
  EXPECT_THAT(Ask(kVisitor, Restart()), HasSubstr("already"));
  EndAsTold();
  EXPECT_EQ(verdicts_[kOther].cause(), Verdict::REQUESTED);
  EXPECT_EQ(prepared_[kOther].generation(), 2);
  EXPECT_EQ(prepared_[kOther].restarts_used(), 0);
}

// Guarantee 3: its workers hold the long lease of a last generation.
TEST_F(SteeringTest, ANodeLostDuringARestartEndsAJobWithoutRestarts) {
  Form(/*has_secret=*/true);
  Join(kSpare);
  Ask(kVisitor, Restart());
  Report(kOther, NodeStatus::RUNNING, /*stop_seen=*/true);
  Report(kHost, NodeStatus::ENDED, /*stop_seen=*/true);
  master().OnClosed(kOther, now_);
  Pass(absl::Seconds(2));
  EXPECT_EQ(verdicts_[kHost].cause(), Verdict::NODE_LOST);
  EXPECT_TRUE(verdicts_[kHost].final());
}

TEST_F(SteeringTest, AStopOverridesARestart) {
  Form(/*has_secret=*/true);
  Ask(kVisitor, Restart());
  SteeringRequest stop;
  stop.mutable_stop();
  EXPECT_EQ(Ask(kVisitor, stop), "");
  EndAsTold();
  EXPECT_TRUE(verdicts_[kOther].final());
  EXPECT_EQ(verdicts_[kOther].exit_status(), 128 + SIGTERM);
}

TEST_F(SteeringTest, ADrainNeedsAReplacement) {
  Form(/*has_secret=*/true);
  EXPECT_THAT(Ask(kVisitor, Drain(kOther)), HasSubstr("too few"));
  Join(kSpare);
  EXPECT_EQ(Ask(kVisitor, Drain(kOther)), "");
  EXPECT_TRUE(dismissed_.empty());
  EndAsTold();
  EXPECT_EQ(dismissed_[kOther], 128 + SIGTERM);
  EXPECT_EQ(prepared_[kSpare].generation(), 2);
  EXPECT_TRUE(prepared_[kSpare].has_node_rank());
}

// Guarantee 9: on a standing master, that link may be another job's.
TEST_F(SteeringTest, AReplyGoesOnlyToOneWhoAsked) {
  Form(/*has_secret=*/true);
  proto::AgentMessage message;
  message.mutable_reply()->set_link(kVisitor);
  Deliver(kOther, message);
  EXPECT_TRUE(replied_to_.empty());
}

// Guarantee 5.
TEST_F(SteeringTest, TheMasterWaitsForANodeThatMissedTheLastVerdict) {
  Form(/*has_secret=*/true);
  Report(kHost, NodeStatus::ENDED);
  Report(kOther, NodeStatus::ENDED);
  proto::AgentMessage verdict_received;
  verdict_received.set_verdict_received(true);
  Deliver(kHost, verdict_received);
  master().OnClosed(kHost, now_);
  master().OnClosed(kOther, now_);
  EXPECT_GT(master().LingerUntil(), now_);

  verdicts_.clear();
  Join(kOther);
  EXPECT_TRUE(verdicts_[kOther].final());
  Deliver(kOther, verdict_received);
  master().OnClosed(kOther, now_);
  EXPECT_LE(master().LingerUntil(), now_);
}

}  // namespace
}  // namespace muster
