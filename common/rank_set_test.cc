#include "common/rank_set.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

namespace muster {
namespace {

TEST(RankSetTest, EverySubsetSurvivesTheWire) {
  constexpr int kWorld = 9;
  for (int bits = 1; bits < 1 << kWorld; ++bits) {
    std::vector<int> ranks;
    for (int rank = 0; rank < kWorld; ++rank) {
      if ((bits >> rank & 1) != 0) ranks.push_back(rank);
    }
    const RankSet set = RankSet::Decode(RankSet::Of(ranks).Encode(), kWorld)
                            .value_or(RankSet());
    ASSERT_EQ(set.size(), ranks.size());
    for (int rank = 0; rank <= kWorld; ++rank) {
      ASSERT_EQ(set.Contains(rank), (bits >> rank & 1) != 0) << bits;
    }
  }
}

TEST(RankSetTest, AStridedGroupIsOneRun) {
  std::vector<int> ranks;
  for (int rank = 3; rank < 98304; rank += 8) ranks.push_back(rank);
  EXPECT_THAT(RankSet::Of(ranks).Encode(), testing::ElementsAre(3, 12288, 8));
}

TEST(RankSetTest, RefusesWhatIsNoSet) {
  const std::vector<uint32_t> cases[] = {{0, 1},
                                         {0, 0, 1},
                                         {0, 2, 0},
                                         {7, 2, 1},
                                         {1, 0xffffffff, 0xffffffff},
                                         {0, 3, 2, 4, 1, 1}};
  for (const auto& numbers : cases) EXPECT_FALSE(RankSet::Decode(numbers, 8));
}

}  // namespace
}  // namespace muster
