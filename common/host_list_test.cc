#include "common/host_list.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

namespace muster {
namespace {

using ::testing::ElementsAre;

TEST(NaturalLessTest, OrdersNumbersByValue) {
  std::vector<std::string> names = {"n10", "r2n1", "n2", "n", "n02", "r10n1"};
  std::ranges::sort(names, NaturalLess);
  EXPECT_THAT(names, ElementsAre("n", "n02", "n2", "n10", "r2n1", "r10n1"));
}

TEST(FoldNumbersTest, FoldsRunsAndExpandsThemAgain) {
  EXPECT_EQ(FoldNumbers({12, 9, 10, 0, 8, 8}), "0,8-10,12");
  EXPECT_EQ(FoldNumbers({}), "");
  EXPECT_THAT(ExpandNumbers("0,8-10,12"), ElementsAre(0, 8, 9, 10, 12));
  EXPECT_THAT(ExpandNumbers("x,1-4294967295,3,3"), ElementsAre(3));
}

TEST(FoldHostsTest, UsesSlurmsNotation) {
  const struct {
    std::vector<std::string> hosts;
    const char* folded;
  } cases[] = {
      {{"gpu40", "gpu17"}, "gpu[17,40]"},
      {{"n099", "n100", "n098", "login"}, "login,n[098-100]"},
      {{"n9", "n10", "n9"}, "n[9-10]"},
      {{"r1n1-ib", "r1n2-ib", "r2n1-ib"}, "r1n[1-2]-ib,r2n1-ib"},
      {{"12345678901234567890", "7"}, "7,12345678901234567890"},
      {{}, ""},
  };
  for (const auto& c : cases) EXPECT_EQ(FoldHosts(c.hosts), c.folded);
}

TEST(FirstHostTest, TakesTheFirstOfEachRange) {
  EXPECT_EQ(FirstHost("n[098-101],m5"), "n098");
  EXPECT_EQ(FirstHost("r[1-2]n[03,01]-ib"), "r1n03-ib");
  EXPECT_EQ(FirstHost("gpu-a,gpu-b"), "gpu-a");
}

}  // namespace
}  // namespace muster
