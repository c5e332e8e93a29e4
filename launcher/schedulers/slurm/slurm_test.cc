#include "launcher/schedulers/slurm/slurm.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "launcher/base/files.h"
#include "launcher/schedulers/slurm/gpu_shares.h"
#include "launcher/schedulers/slurm/slurm_address.h"

namespace muster {
namespace {

using ::testing::HasSubstr;

absl::StatusOr<SlurmStep> StepWith(Environment changes) {
  changes.insert({{"SLURM_JOB_ID", "123"},
                  {"SLURM_STEP_ID", "0"},
                  {"SLURM_STEP_NODELIST", "gpu[08-11]"},
                  {"SLURM_STEP_NUM_NODES", "4"},
                  {"SLURM_STEP_NUM_TASKS", "7"},
                  {"SLURM_STEP_TASKS_PER_NODE", "2(x3),1"},
                  {"SLURM_NODEID", "0"},
                  {"SLURM_PROCID", "0"},
                  {"SLURM_LOCALID", "0"}});
  return ReadSlurmStep(changes);
}

TEST(DivideGpusTest, EachGpuGoesToOneOfTheTasksThatSeeIt) {
  using Shares = std::vector<std::vector<size_t>>;
  EXPECT_EQ(DivideGpus({{"a", "b"}, {"a", "b"}, {"c", "d"}, {"c", "d"}}),
            (Shares{{0}, {1}, {0}, {1}}));
  EXPECT_EQ(DivideGpus({{"a", "b"}, {"c", "d"}}), (Shares{{0, 1}, {0, 1}}));
  EXPECT_EQ(DivideGpus({{"a", "b"}, {"a"}}), (Shares{{1}, {0}}));
  // With more tasks than GPUs, each still gets one.
  EXPECT_EQ(DivideGpus({{"a", "b"}, {"a", "b"}, {"a", "b"}, {"a", "b"}}),
            (Shares{{0}, {1}, {0}, {1}}));
}

TEST(ReadSlurmStepTest, TheLocationIsTheSwitchesAboveTheNode) {
  const auto location = [](const char* address, const char* pattern) {
    return StepWith({{"SLURM_TOPOLOGY_ADDR", address},
                     {"SLURM_TOPOLOGY_ADDR_PATTERN", pattern}})
        ->location;
  };
  EXPECT_EQ(location("top.s1.gpu08.lan", "switch.switch.node"), "top.s1");
  EXPECT_EQ(location(".s1.gpu08", "switch.switch.node"), "s1");
  EXPECT_EQ(location("gpu08.lan", "node"), std::nullopt);
}

TEST(ReadSlurmStepTest, CountsTheTasksOfThisNode) {
  EXPECT_EQ(StepWith({{"SLURM_NODEID", "2"}})->tasks_here, 2);
  EXPECT_EQ(StepWith({{"SLURM_NODEID", "3"}})->tasks_here, 1);
}

TEST(ReadSlurmStepTest, CountsOnlyVisibleGpusThatSlurmGave) {
  const Environment::value_type four = {"SLURM_GPUS_ON_NODE", "4"};
  EXPECT_EQ(StepWith({four})->gpus, 4);
  EXPECT_EQ(StepWith({four, {"CUDA_VISIBLE_DEVICES", "1,2"}})->gpus, 2);
  EXPECT_EQ(StepWith({{"CUDA_VISIBLE_DEVICES", "1,2"}})->gpus, 0);
}

TEST(ReadSlurmStepTest, NeighbouringStepsHaveDifferentPorts) {
  std::set<int> ports;
  for (int job = 4000; job < 4090; ++job) {
    for (int step = 0; step < 20; ++step) {
      ports.insert(StepWith({{"SLURM_JOB_ID", std::to_string(job)},
                             {"SLURM_STEP_ID", std::to_string(step)}})
                       ->port);
    }
  }
  EXPECT_EQ(ports.size(), 90 * 20);
}

TEST(ReadSlurmStepTest, NamesTheVariableAtFault) {
  for (const Environment::value_type& bad :
       Environment{{"SLURM_STEP_NODELIST", "n[5-3]"},
                   {"SLURM_STEP_TASKS_PER_NODE", "2(xy)"},
                   {"SLURM_NODEID", "4"},
                   {"SLURM_LOCALID", "2"}}) {
    EXPECT_THAT(StepWith({bad}).status().ToString(), HasSubstr(bad.first));
  }
}

TEST(FindNodeAddressTest, ReadsSlurmConf) {
  const std::string folder = ::testing::TempDir();
  ASSERT_TRUE(WriteFile(folder + "/nodes.conf",
                        "include nodes.conf\nnodename=far nodeaddr=\"::1\"\n")
                  .ok());
  const std::string text =
      "# NodeName=n2 NodeAddr=old\n"
      "NodeName=n[1-3] CPUs=8 \\\n  NodeAddr=10.0.0.[7-9] NodeHostname=h[1-3]\n"
      "NodeName=m[1-2] NodeHostname=localhost\n"
      "NodeName=plain\n"
      "Include nodes.conf\n";
  EXPECT_EQ(FindNodeAddress("n2", text, folder), "10.0.0.8");
  EXPECT_EQ(FindNodeAddress("m2", text, folder), "localhost");
  EXPECT_EQ(FindNodeAddress("far", text, folder), "::1");
  EXPECT_EQ(FindNodeAddress("plain", text, folder), std::nullopt);
}

}  // namespace
}  // namespace muster
