#include "common/bootstrap.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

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

}  // namespace
}  // namespace muster
