#include "common/host_list.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "absl/strings/str_join.h"

namespace muster {
namespace {

using ::testing::ElementsAre;

TEST(NaturalLessTest, OrdersNumbersByValue) {
  std::vector<std::string> names = {"n10", "r2n1", "n2", "n", "n02", "r10n1"};
  std::ranges::sort(names, NaturalLess);
  EXPECT_THAT(names, ElementsAre("n", "n02", "n2", "n10", "r2n1", "r10n1"));
}

TEST(ParseRangeTest, ReadsOneNumberOrTwoInOrder) {
  const auto ends = [](absl::string_view text, char separator) {
    const std::optional<NumberRange> range = ParseRange(text, separator);
    return range ? std::vector{range->first, range->last}
                 : std::vector<uint32_t>();
  };
  EXPECT_THAT(ends("3-7", '-'), ElementsAre(3, 7));
  EXPECT_THAT(ends("3", '-'), ElementsAre(3, 3));
  EXPECT_THAT(ends("2:8", ':'), ElementsAre(2, 8));
  for (const char* text :
       {"", "7-3", "-3", "3-", "1-2-3", "2:8", "4294967296"}) {
    EXPECT_FALSE(ParseRange(text).has_value()) << text;
  }
  // Abseil splits a null view into no pieces at all.
  EXPECT_FALSE(ParseRange(absl::string_view()).has_value());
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
      {{"n4294967296", "n4294967297"}, "n4294967296,n4294967297"},
      {{}, ""},
  };
  for (const auto& c : cases) EXPECT_EQ(FoldHosts(c.hosts), c.folded);
}

TEST(BriefListTest, IsWholeWhileItFoldsWell) {
  std::vector<uint32_t> numbers;
  std::vector<std::string> hosts;
  for (uint32_t n = 100'000; n-- > 0;) {
    if (n == 7) continue;
    numbers.push_back(n);
    hosts.push_back("n" + std::to_string(n));
  }
  EXPECT_EQ(BriefNumbers(numbers), "0-6,8-99999");
  EXPECT_EQ(BriefHosts(hosts), "n[0-6,8-99999]");
}

TEST(BriefListTest, ShowsTheFirstAndCountsTheRest) {
  std::vector<uint32_t> numbers;
  std::vector<std::string> hosts;
  for (uint32_t n = 0; n < 2048; n += 2) {
    numbers.push_back(n);
    hosts.push_back("n" + std::to_string(n));
  }
  const std::vector<uint32_t> shown(numbers.begin(), numbers.begin() + 128);
  EXPECT_EQ(BriefNumbers(numbers), FoldNumbers(shown) + ", and 896 more");
  EXPECT_EQ(BriefHosts(hosts), "n[" + FoldNumbers(shown) + "], and 896 more");
}

TEST(ExpandHostsTest, ExpandsAsSlurmDoes) {
  const std::pair<const char*, const char*> cases[] = {
      {"n[098-101],m5", "n098 n099 n100 n101 m5"},
      {"n[8-11]", "n8 n9 n10 n11"},
      {"n[008-0010]", "n008 n009 n010"},
      {"n[1,03-04]", "n1 n03 n04"},
      {"n[3,1],n1", "n3 n1 n1"},
      {"r[1-2]n[01-02]", "r1n01 r1n02 r2n01 r2n02"},
      {"a b,,c", "a b c"},
      {"10.0.0.[1-2]", "10.0.0.1 10.0.0.2"},
      {"n[1-2]-ib", "n1-ib n2-ib"},
  };
  for (const auto& [folded, hosts] : cases) {
    EXPECT_EQ(absl::StrJoin(ExpandHosts(folded).value(), " "), hosts);
  }
}

TEST(ExpandHostsTest, RefusesBadLists) {
  for (const char* folded :
       {"", ",", "n[5-3]", "n[1", "n1]", "n[]", "n[a]", "n[1-2-3]",
        "n[0-4294967295]", "[1-9999][1-9999]"}) {
    EXPECT_FALSE(ExpandHosts(folded).ok()) << folded;
  }
}

}  // namespace
}  // namespace muster
