// What the master does and says must not grow faster than the job.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <map>

#include "absl/strings/str_cat.h"
#include "common/version.h"
#include "launcher/core/master/master.h"
#include "launcher/core/rank_list.h"

namespace muster {
namespace {

using proto::MasterMessage;
using proto::NodeStatus;
using ::testing::HasSubstr;

constexpr uint64_t kMasterId = 77;
constexpr int kNodes = 4000;
constexpr int kWorkers = 8;

// Nodes and links have the same numbers, from 1.
class LargeJobTest : public ::testing::Test, private Master::Actions {
 protected:
  void Join(int node) {
    proto::AgentMessage message;
    proto::Hello& hello = *message.mutable_hello();
    hello.set_protocol(kProtocolVersion);
    *hello.mutable_rules() = master_.rules();
    hello.set_node_id(node);
    hello.set_host(absl::StrCat("gpu", node));
    hello.set_workers(kWorkers);
    Deliver(node, message);
  }

  void Report(int node, NodeStatus::Phase phase,
              const std::function<void(NodeStatus&)>& amend = nullptr) {
    proto::AgentMessage message;
    NodeStatus& status = *message.mutable_status();
    status.set_master_id(kMasterId);
    status.set_round(1);
    status.set_phase(phase);
    if (amend) amend(status);
    Deliver(node, message);
  }

  void Form() {
    for (int node = 1; node <= kNodes; ++node) Join(node);
    for (int node = 1; node <= kNodes; ++node) Report(node, NodeStatus::READY);
  }

  void Pass(absl::Duration time) {
    const absl::Time end = now_ + time;
    for (; master_.next_tick() <= end; ++ticks_) {
      now_ = std::max(now_, master_.next_tick());
      master_.Tick(now_);
    }
    now_ = end;
  }

  int ticks() const { return ticks_; }
  int Sent(MasterMessage::KindCase kind) { return sent_[kind]; }
  const MasterMessage& Last(MasterMessage::KindCase kind) {
    return last_[kind];
  }

 private:
  static proto::JobRules Rules() {
    proto::JobRules rules;
    rules.set_min_nodes(kNodes);
    rules.set_max_nodes(kNodes);
    rules.set_node_multiple(1);
    rules.set_max_restarts(1);
    rules.set_join_timeout_us(600'000'000);
    rules.set_lease_us(15'000'000);
    return rules;
  }

  void Deliver(LinkId link, const proto::AgentMessage& message) {
    master_.OnMessage(link, message, now_);
    Pass(absl::ZeroDuration());
  }

  void Send(LinkId /*link*/, const MasterMessage& message) override {
    ++sent_[message.kind_case()];
    last_[message.kind_case()] = message;
  }
  void Close(LinkId /*link*/) override {}
  void InviteEndpoint(const proto::Invite& /*invite*/) override {}
  void Invited(const proto::Invite& /*invite*/) override {}

  Master master_{{.master_id = kMasterId}, Rules(), *this};
  absl::Time now_ = absl::UnixEpoch();
  int ticks_ = 0;
  std::map<MasterMessage::KindCase, int> sent_;
  std::map<MasterMessage::KindCase, MasterMessage> last_;
};

TEST_F(LargeJobTest, EachStepComesAtOnceAndTakesFewTicks) {
  Form();
  EXPECT_EQ(Sent(MasterMessage::kStart), kNodes);

  Report(9, NodeStatus::RUNNING, [](NodeStatus& status) {
    status.mutable_outcome()->mutable_first_failure()->set_exit_code(1);
  });
  EXPECT_EQ(Sent(MasterMessage::kStop), kNodes);

  for (int node = 1; node <= kNodes; ++node) {
    Report(node, NodeStatus::RUNNING);
    Report(node, NodeStatus::ENDED);
  }
  EXPECT_EQ(Sent(MasterMessage::kConclusion), kNodes);
  EXPECT_LT(ticks(), 60);
}

TEST_F(LargeJobTest, NewsThatNobodyAwaitedIsActedOnSoon) {
  Form();
  Report(9, NodeStatus::RUNNING,
         [](NodeStatus& status) { status.set_stop_signal(SIGTERM); });
  Pass(absl::Milliseconds(200));
  EXPECT_EQ(Sent(MasterMessage::kStop), kNodes);
}

TEST_F(LargeJobTest, ProgressStaysShort) {
  for (int node = 1; node <= kNodes; node += 2) Join(node);
  Pass(absl::Seconds(5));
  const std::string& text = Last(MasterMessage::kWaiting).waiting().progress();
  EXPECT_THAT(text, HasSubstr("2000 of 4000 nodes joined: gpu[1,3,5,"));
  EXPECT_THAT(text, HasSubstr(" more. Missing: 2000 nodes."));
  EXPECT_LT(text.size(), 700);
}

TEST_F(LargeJobTest, AVerdictOnScatteredRanksStaysShort) {
  Form();
  for (int node = 1; node <= kNodes; ++node) {
    Report(node, NodeStatus::ENDED, [node](NodeStatus& status) {
      status.mutable_outcome()->add_failed_ranks((node - 1) * kWorkers);
      status.mutable_outcome()->add_stopped_ranks((node - 1) * kWorkers + 1);
    });
  }
  const proto::Verdict& verdict =
      Last(MasterMessage::kConclusion).conclusion().verdict();
  EXPECT_THAT(RanksText(verdict.stopped().ranks()),
              testing::StartsWith("ranks 1,9,17,"));
  EXPECT_EQ(RanksIn(verdict.stopped().ranks()).size() +
                verdict.stopped().ranks().omitted(),
            kNodes);
  EXPECT_EQ(verdict.stopped().hosts(), "gpu[1-4000]");
  EXPECT_LT(verdict.ByteSizeLong(), 9000);
}

TEST_F(LargeJobTest, FewOfManyUnfitNodesAreAnnounced) {
  for (int node = 1; node < kNodes; ++node) Join(node);
  for (int node = 1; node < kNodes; ++node) {
    Report(node, NodeStatus::IDLE,
           [](NodeStatus& status) { status.set_unfit("no GPU"); });
  }
  Pass(absl::Seconds(1));
  EXPECT_EQ(Sent(MasterMessage::kDismiss), kNodes - 1);
  EXPECT_GT(Sent(MasterMessage::kNotice), 0);
  EXPECT_LE(Sent(MasterMessage::kNotice), 10 * kNodes);
}

}  // namespace
}  // namespace muster
