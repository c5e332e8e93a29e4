#include "launcher/core/master/placement.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>

#include "launcher/core/master/members.h"

namespace muster {
namespace {

using ::testing::ElementsAre;

class PlacementTest : public ::testing::Test {
 protected:
  NodeRecord& Add(const std::string& host) {
    NodeRecord& node = nodes_.emplace_back();
    node.arrival = nodes_.size();
    node.hello.set_node_id(node.arrival);
    node.hello.set_host(host);
    node.hello.set_workers(1);
    return node;
  }

  NodeRecord& AddAt(const std::string& host, const std::string& location) {
    NodeRecord& node = Add(host);
    node.hello.set_location(location);
    return node;
  }

  std::vector<NodeRecord*> Members(uint32_t max_nodes, uint32_t multiple = 1) {
    proto::JobRules rules;
    rules.set_min_nodes(1);
    rules.set_max_nodes(max_nodes);
    rules.set_node_multiple(multiple);
    std::vector<NodeRecord*> all;
    all.reserve(nodes_.size());
    for (NodeRecord& node : nodes_) all.push_back(&node);
    return ChooseMembers(all, rules, former_locations_);
  }

  std::vector<std::string> Hosts(uint32_t max_nodes, uint32_t multiple = 1) {
    std::vector<std::string> hosts;
    for (const NodeRecord* node : Members(max_nodes, multiple)) {
      hosts.push_back(node->hello.host());
    }
    return hosts;
  }

  std::vector<std::string> former_locations_;

 private:
  std::deque<NodeRecord> nodes_;
};

TEST_F(PlacementTest, TakesTheEarliestInNaturalOrder) {
  for (const char* host : {"n10", "n2", "n3", "n1"}) Add(host);
  EXPECT_THAT(Hosts(3), ElementsAre("n2", "n3", "n10"));
  EXPECT_THAT(Hosts(3, 2), ElementsAre("n2", "n10"));
}

TEST_F(PlacementTest, NeighboursGetNeighbouringRanks) {
  AddAt("a", "z1.rack10");
  AddAt("b", "z2.rack1");
  AddAt("c", "z1.rack2");
  AddAt("d", "z1.rack10");
  AddAt("e", "z1-old.rack1");
  EXPECT_THAT(Hosts(5), ElementsAre("c", "a", "d", "e", "b"));
}

TEST_F(PlacementTest, RanksThatAreAskedForWinOverLocations) {
  AddAt("a", "z2").hello.set_node_rank(0);
  AddAt("b", "z1");
  EXPECT_THAT(Hosts(2), ElementsAre("a", "b"));
}

TEST_F(PlacementTest, EachFreePlaceGoesToTheNearestSpare) {
  former_locations_ = {"z1.r1", "z1.r1", "z2.r1"};
  AddAt("stays", "z1.r1").last_node_rank = 1;
  AddAt("far", "z3.r1");
  AddAt("same zone", "z1.r2");
  AddAt("same rack", "z1.r1");
  AddAt("other zone", "z2.r7");
  EXPECT_THAT(Hosts(3), ElementsAre("same rack", "stays", "other zone"));
}

TEST_F(PlacementTest, TheMultipleCountsWithinALocation) {
  for (const char* host : {"a1", "b1", "a2", "a3", "c1", "b2"})
    AddAt(host, std::string(host, 1));
  EXPECT_THAT(Hosts(6, 2), ElementsAre("a1", "a2", "b1", "b2"));
  EXPECT_THAT(Hosts(6, 3), ElementsAre("a1", "a2", "a3"));
}

TEST_F(PlacementTest, HonoursRanksUnlessTheyRepeat) {
  Add("a").hello.set_node_rank(2);
  Add("c").hello.set_node_rank(0);
  Add("b").hello.set_node_rank(0);
  EXPECT_THAT(Hosts(3), ElementsAre("b", "c", "a"));
  EXPECT_TRUE(RepeatedRanks(Members(3)).has_value());
}

TEST_F(PlacementTest, SurvivorsKeepTheirRanksWhereTheyCan) {
  Add("spare");
  Add("was3").last_node_rank = 3;
  Add("was1").last_node_rank = 1;
  EXPECT_THAT(Hosts(3), ElementsAre("spare", "was1", "was3"));
  EXPECT_THAT(Hosts(2), ElementsAre("was3", "was1"));
}

TEST_F(PlacementTest, SwapsANodeOnItsSecondFirstFailure) {
  NodeRecord& member = Add("member");
  member.last_node_rank = 0;
  Add("spare");
  member.first_failures = 1;
  EXPECT_THAT(Hosts(1), ElementsAre("member"));
  member.first_failures = 2;
  EXPECT_THAT(Hosts(1), ElementsAre("spare"));
}

TEST_F(PlacementTest, CountsRanksPerRoleAndReplacesLoopback) {
  proto::Hello& host = Add("n1").hello;
  host.set_workers(3);
  host.set_role("actor");
  proto::Hello& other = Add("n2").hello;
  other.set_workers(2);
  other.set_address("10.0.0.2");
  other.set_dialed("10.0.0.1");
  const std::vector<proto::Start> starts = Assign(Members(2), {});
  EXPECT_EQ(starts[1].first_rank(), 3);
  EXPECT_EQ(starts[1].world_size(), 5);
  EXPECT_EQ(starts[1].first_role_rank(), 0);
  EXPECT_EQ(starts[1].role_size(), 2);
  EXPECT_EQ(starts[0].address(), "10.0.0.1");
  EXPECT_EQ(starts[0].store().host(), "10.0.0.1");
  EXPECT_EQ(starts[1].store().host(), "10.0.0.1");
}

TEST_F(PlacementTest, NodesOfOneMachineGetDifferentGpus) {
  const auto add = [&](const char* machine, uint32_t workers,
                       const std::vector<std::string>& gpus) {
    proto::Hello& hello = Add("n").hello;
    hello.set_machine(machine);
    hello.set_workers(workers);
    hello.mutable_gpus()->Add(gpus.begin(), gpus.end());
  };
  add("m", 2, {"a", "b"});
  add("m", 2, {"c", "d"});
  add("m", 1, {"d", "a", "e", "f"});
  add("m", 2, {"g", "e", "f", "h"});
  add("m", 1, {"a", "b"});  // There is none left for it.
  add("other", 1, {"a", "b"});
  add("unknown", 2, {});
  add("unknown", 2, {});
  std::vector<uint32_t> firsts;
  for (const proto::Start& start : Assign(Members(8), {})) {
    firsts.push_back(start.first_device());
  }
  EXPECT_THAT(firsts, ElementsAre(0, 0, 2, 2, 2, 0, 0, 2));
}

}  // namespace
}  // namespace muster
