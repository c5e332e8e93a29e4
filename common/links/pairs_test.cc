#include "common/links/pairs.h"

#include <set>

#include "gtest/gtest.h"

namespace muster {
namespace {

// Also checks that partners agree, and meet only once.
std::set<size_t> Partners(size_t node, size_t nodes, size_t max_rounds) {
  std::set<size_t> partners;
  for (size_t round = 0; round < LinkRounds(nodes, max_rounds); ++round) {
    const auto partner = PartnerOf(node, round, nodes, max_rounds);
    if (!partner) continue;
    EXPECT_NE(*partner, node);
    EXPECT_EQ(PartnerOf(*partner, round, nodes, max_rounds), node);
    EXPECT_TRUE(partners.insert(*partner).second);
  }
  return partners;
}

TEST(PairsTest, SmallJobsTestAllPairs) {
  for (size_t nodes = 1; nodes <= 16; ++nodes) {
    EXPECT_TRUE(CoversAllPairs(nodes, 15));
    for (size_t node = 0; node < nodes; ++node) {
      EXPECT_EQ(Partners(node, nodes, 15).size(), nodes - 1);
    }
  }
  EXPECT_EQ(LinkRounds(1, 15), 0);
  EXPECT_EQ(LinkRounds(2, 15), 1);
  EXPECT_FALSE(CoversAllPairs(17, 15));
}

TEST(PairsTest, ASampleHasTheRingAndSeveralPartners) {
  for (const size_t rounds : {3, 7, 15}) {
    for (const size_t nodes : {17, 18, 19, 64, 101, 1000}) {
      EXPECT_EQ(LinkRounds(nodes, rounds), rounds);
      for (size_t node = 0; node < nodes; ++node) {
        const std::set<size_t> partners = Partners(node, nodes, rounds);
        EXPECT_TRUE(partners.contains((node + 1) % nodes)) << node;
        EXPECT_GE(partners.size() + 3, rounds) << node << " of " << nodes;
      }
    }
  }
}

}  // namespace
}  // namespace muster
