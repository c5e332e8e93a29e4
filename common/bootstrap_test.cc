#include "common/bootstrap.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"

namespace muster {
namespace {

Environment With(const std::string& name, const std::string& value) {
  Environment environment = {{"MASTER_ADDR", "gpu1"},
                             {"MASTER_PORT", "29500"},
                             {"WORLD_SIZE", "4"},
                             {"RANK", "3"}};
  environment[name] = value;
  return environment;
}

TEST(ReadBootstrapTest, ReadsAllFourOrNone) {
  const Bootstrap read =
      ReadBootstrap(With("RANK", "2"))->value_or(Bootstrap());
  EXPECT_EQ(read.master_addr, "gpu1");
  EXPECT_EQ(read.master_port, 29500);
  EXPECT_EQ(read.world_size, 4);
  EXPECT_EQ(read.rank, 2);
  EXPECT_FALSE(ReadBootstrap({{"RANK", ""}})->has_value());
}

TEST(ReadBootstrapTest, NamesTheVariableAtFault) {
  const struct {
    const char* name;
    const char* value;
    const char* error;
  } cases[] = {
      {"MASTER_ADDR", "", "MASTER_ADDR is not set"},
      {"MASTER_PORT", "65536", "MASTER_PORT is '65536'"},
      {"WORLD_SIZE", "two", "WORLD_SIZE is 'two'"},
      {"RANK", "-1", "RANK is '-1'"},
      {"RANK", "4", "RANK is 4, but WORLD_SIZE is 4"},
  };
  for (const auto& c : cases) {
    EXPECT_THAT(ReadBootstrap(With(c.name, c.value)).status().ToString(),
                ::testing::HasSubstr(c.error));
  }
}

Environment Merge(Environment first, Environment second) {
  first.merge(second);
  return first;
}

// "3 of 4 by RANK", "alone", or the error.
std::string Describe(const Environment& environment) {
  const absl::StatusOr<std::optional<Task>> read = ReadTask(environment);
  if (!read.ok()) return std::string(read.status().message());
  const Task task = read->value_or(Task());
  if (!*HasPeers(environment)) return "alone";
  return absl::StrCat(task.rank, " of ", task.world_size, " by ",
                      task.rank_variable);
}

TEST(ReadTaskTest, TakesOneSource) {
  const Environment batch = {{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}};
  const Environment step = {{"SLURM_STEP_NUM_NODES", "2"},
                            {"SLURM_STEP_NUM_TASKS", "8"},
                            {"SLURM_PROCID", "5"}};
  const Environment pmi = {{"PMI_RANK", "1"}, {"PMI_SIZE", "6"}};
  const Environment hydra = Merge(pmi, {{"MPI_LOCALNRANKS", "3"}});
  const Environment open_mpi = {{"OMPI_COMM_WORLD_RANK", "2"},
                                {"OMPI_COMM_WORLD_SIZE", "3"}};
  const std::pair<Environment, const char*> cases[] = {
      {{}, "alone"},
      {batch, "alone"},
      {With("RANK", "0"), "0 of 4 by RANK"},
      {Merge({{"WORLD_SIZE", "1"}}, With("RANK", "0")), "alone"},
      {step, "5 of 8 by SLURM_PROCID"},
      {Merge(step, With("RANK", "3")), "3 of 4 by RANK"},
      {Merge(step, {{"WORLD_SIZE", "8"}, {"MASTER_ADDR", "a"}}), "5 of 8"},
      {Merge(step, {{"WORLD_SIZE", "16"}}), "RANK are not set"},
      {Merge({{"SLURM_PROCID", "8"}}, step), "SLURM_PROCID is '8'"},
      {Merge(step, pmi), "5 of 8 by SLURM_PROCID"},
      {Merge(step, hydra), "1 of 6 by PMI_RANK"},
      {Merge(step, open_mpi), "2 of 3 by OMPI_COMM_WORLD_RANK"},
      {{{"PMIX_RANK", "1"}}, "Set RANK, WORLD_SIZE"},
  };
  for (const auto& [environment, expected] : cases) {
    EXPECT_THAT(Describe(environment), ::testing::HasSubstr(expected));
  }
}

}  // namespace
}  // namespace muster
