#include "launcher/config/launch_plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "common/status_macros.h"

namespace muster {
namespace {

using ::testing::ElementsAre;
using Words = std::vector<std::string>;

absl::StatusOr<LaunchPlan> PlanOf(const Words& words,
                                  const Environment& variables = {}) {
  ASSIGN_OR_RETURN(const ParsedCommand parsed,
                   ParseCommand(CommandOf(Command::kRun), words, variables));
  return ReadLaunchPlan(parsed, "muster");
}

TEST(LaunchPlanTest, TellsAGivenDefaultFromNone) {
  EXPECT_FALSE(PlanOf({"train.py"})->placement.names_nodes());
  EXPECT_TRUE(PlanOf({"--nnodes=1", "train.py"})->placement.names_nodes());
}

TEST(LaunchPlanTest, ASchedulerFillsOnlyWhatIsOpen) {
  Placement placement =
      PlanOf({"--master-port=4000", "train.py"}, {{"PET_NNODES", "2"}})
          ->placement;
  placement.SetDefaults(8, 3, "gpu1", 20000, "the step");
  EXPECT_EQ(placement.master_port, 4000);
  EXPECT_EQ(placement.nodes->max, 2);
  EXPECT_EQ(placement.nodes.origin().source, "PET_NNODES");
  EXPECT_EQ(*placement.master_addr, "gpu1");
  EXPECT_EQ(placement.node_rank.origin().Invalid("below 2").message(),
            "the rank in the step is '3', but must be below 2.");
}

TEST(LaunchPlanTest, StandaloneOverridesABackendThatMusterLacks) {
  const Environment etcd = {{"PET_RDZV_BACKEND", "etcd"}};
  EXPECT_FALSE(PlanOf({"train.py"}, etcd).ok());
  EXPECT_TRUE(PlanOf({"--standalone", "train.py"}, etcd).ok());
}

TEST(LaunchPlanTest, TheKeysOfARepeatedRdzvConfAddUp) {
  const auto plan =
      PlanOf({"--rdzv-conf=is_host=0,join_timeout=9,", "--rdzv_conf",
              "join_timeout=5", "--rdzv-conf=", "train.py"});
  ASSERT_TRUE(plan.ok()) << plan.status();
  EXPECT_EQ(plan->rendezvous.is_host, false);
  EXPECT_EQ(plan->rendezvous.join_timeout, absl::Seconds(5));
}

TEST(ParsedCommandTest, DropsAFlagInAnySpellingButNotFromTheScript) {
  const Words words = {"--token_f", "a",        "--en=X=1", "-t3", "--env",
                       "Y",         "train.py", "--env",    "Z"};
  EXPECT_THAT(ParseCommand(CommandOf(Command::kRun), words, {})
                  ->ArgumentsWithout({"token-file", "env"}),
              ElementsAre("-t3", "train.py", "--env", "Z"));
}

}  // namespace
}  // namespace muster
