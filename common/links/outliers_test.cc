#include "common/links/outliers.h"

#include <functional>

#include "gtest/gtest.h"

namespace muster {
namespace {

using Indices = std::vector<size_t>;

LinkFigures Link(double rate = 2.1e9, double resent_out = 0) {
  return {.latency = absl::Microseconds(50),
          .bytes_per_second_out = rate,
          .bytes_per_second_in = rate,
          .resent_out = resent_out};
}

LinkFigures Dead() { return {.problem = "no answer within 2s"}; }

LinkFindings Judge(size_t nodes,
                   const std::function<LinkFigures(size_t, size_t)>& figures) {
  std::vector<MeasuredLink> links;
  for (size_t from = 0; from < nodes; ++from) {
    for (size_t to = from + 1; to < nodes; ++to) {
      links.push_back({from, to, figures(from, to)});
    }
  }
  return FindBadLinks(links, nodes);
}

TEST(OutliersTest, FindsOneBadLinkInAJobOfAnySize) {
  for (const size_t nodes : {2, 3, 4, 9}) {
    for (const LinkFigures& bad : {Dead(), Link(2e9, 0.15)}) {
      const LinkFindings found = Judge(
          nodes, [&](size_t, size_t to) { return to == 1 ? bad : Link(); });
      EXPECT_EQ(found.bad_links, Indices{0});
      EXPECT_EQ(found.bad_nodes, Indices{});
    }
  }
}

TEST(OutliersTest, FindsSlowAndLateLinks) {
  LinkFigures late = Link();
  late.latency = absl::Milliseconds(30);
  for (const LinkFigures& bad : {Link(117e6), late}) {
    EXPECT_EQ(
        Judge(3, [&](size_t, size_t to) { return to == 1 ? bad : Link(); })
            .bad_links,
        Indices{0});
  }
}

TEST(OutliersTest, BadNodesExplainTheirLinksAndTaintNoOther) {
  const LinkFindings found =
      Judge(4, [](size_t, size_t to) { return to >= 2 ? Dead() : Link(); });
  EXPECT_EQ(found.bad_nodes, (Indices{2, 3}));
  EXPECT_EQ(found.bad_links, Indices{});
  EXPECT_EQ(found.suspects.size(), 5);
}

TEST(OutliersTest, APairMeasuredFromBothEndsIsOneLink) {
  EXPECT_EQ(FindBadLinks({{0, 1, Dead()}, {1, 0, Dead()}}, 2).bad_nodes,
            Indices{});
}

TEST(OutliersTest, UnevenButHealthyLinksPass) {
  LinkFigures starved = Link(40e6);
  starved.cpu_wait_out = starved.cpu_wait_in = 0.9;
  for (const LinkFigures& last : {starved, Link(400e6), Link(2e9, 0.01)}) {
    EXPECT_EQ(
        Judge(6, [&](size_t, size_t to) { return to == 5 ? last : Link(); })
            .suspects,
        Indices{});
  }
  const auto congested = [](size_t, size_t) {
    LinkFigures link = Link(1e9, 0.04);
    link.resent_in = 0.03;
    return link;
  };
  EXPECT_EQ(Judge(4, congested).suspects, Indices{});
}

TEST(OutliersTest, LinksWithinAMachineSetNoStandardForOthers) {
  const LinkFindings found = Judge(6, [](size_t, size_t to) {
    LinkFigures link = Link(to < 5 ? 5e9 : 117e6);
    link.same_machine = to < 5;
    return link;
  });
  EXPECT_EQ(found.suspects, Indices{});
  EXPECT_EQ(found.median.bytes_per_second_out, 117e6);
}

TEST(OutliersTest, OneGoodMeasurementClearsASuspect) {
  for (const LinkFigures& unlucky : {Dead(), Link(1e6, 0.1)}) {
    EXPECT_TRUE(LooksBroken(unlucky));
    EXPECT_FALSE(LooksBroken(BestOf(unlucky, Link())));
    EXPECT_EQ(BestOf(Link(), unlucky).bytes_per_second_in, 2.1e9);
  }
}

TEST(OutliersTest, AStalledTransferDoesNotHideLoss) {
  EXPECT_EQ(BestOf(Link(3e6, 0.2), Link(130e3)).resent_out, 0.2);
  EXPECT_EQ(BestOf(Link(2e9, 0.05), Link(1e9)).resent_out, 0);
}

TEST(OutliersTest, DescribesTheWorseDirection) {
  LinkFigures link = Link();
  link.bytes_per_second_in = 12e6;
  link.resent_in = 0.18;
  EXPECT_TRUE(IsWorseInwards(link));
  EXPECT_EQ(DescribeLink(link, Link()),
            "12 MB/s and 18% resent, where the median is 2.1 GB/s and 0%");
  link.latency = absl::Milliseconds(30);
  EXPECT_EQ(DescribeLink(link, Link()),
            "30 ms round trip, 12 MB/s and 18% resent, where the median is "
            "0.05 ms, 2.1 GB/s and 0%");
  EXPECT_EQ(DescribeLink(Dead(), Link()), "no answer within 2s");
}

}  // namespace
}  // namespace muster
