#include "launcher/schedulers/hydra_hosts.h"

#include "gtest/gtest.h"

namespace muster {
namespace {

TEST(HostsInMappingTest, AddsUpBlocks) {
  EXPECT_EQ(HostsInMapping("(vector,(0,3,4))", 12), 3);
  EXPECT_EQ(HostsInMapping("(vector,(0,1,2),(1,3,1))", 5), 4);
}

TEST(HostsInMappingTest, LeavesOutHostsWithoutARank) {
  EXPECT_EQ(HostsInMapping("(vector,(0,3,2))", 3), 2);
  EXPECT_EQ(HostsInMapping("(vector,(0,1,2),(1,3,1))", 3), 2);
}

TEST(HostsInMappingTest, TakesABareNumberAsAHostWithOneRank) {
  EXPECT_EQ(HostsInMapping("(vector,(0,1,2),1)", 3), 2);
  EXPECT_EQ(HostsInMapping("(vector,0,(1,2,4),3)", 10), 4);
  EXPECT_EQ(HostsInMapping("(vector,2,1,0)", 3), 3);
}

TEST(HostsInMappingTest, CountsARepeatedHostOnce) {
  EXPECT_EQ(HostsInMapping("(vector,(0,2,1))", 5), 2);
  EXPECT_EQ(HostsInMapping("(vector,[(0,2,1)]x2,0)", 5), 2);
  EXPECT_EQ(HostsInMapping("(vector,[(0,1,2),1]x12,2)", 37), 3);
}

TEST(HostsInMappingTest, GuessesNothingFromAnotherForm) {
  for (const char* mapping :
       {"", "(vector)", "(matrix,(0,2,1))", "(vector,(0,2,1)", "(vector,(0,2))",
        "(vector,(0,2,1),1-3)", "(vector,(0,2,1,1))", "(vector,[0]x2",
        "(vector,(0,2000000000,0))"}) {
    EXPECT_EQ(HostsInMapping(mapping, 4), 0) << mapping;
  }
}

}  // namespace
}  // namespace muster
