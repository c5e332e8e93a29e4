// Groups by list and by split. Sources and destinations stay ranks of the job.

#include <algorithm>
#include <vector>

#include "tests/workers/conformance/array.h"
#include "tests/workers/conformance/trials.h"

namespace muster::conformance {
namespace {

std::vector<int> RanksWithParity(int parity) {
  std::vector<int> ranks = World().ranks;
  std::erase_if(ranks, [&](int rank) { return rank % 2 != parity; });
  return ranks;
}

void ExpectMembers(const Team& team) {
  EXPECT_EQ(muster_group_size(team.group), team.size());
  EXPECT_EQ(muster_group_rank(team.group), team.position());
  std::vector<int> ranks(team.size());
  EXPECT_OK(muster_group_ranks(team.group, ranks.data(), ranks.size()));
  EXPECT_EQ(ranks, team.ranks);
}

// `wanted` are the members that this rank should end up with.
Team Split(const Team& parent, int color, int key,
           const std::vector<int>& wanted) {
  Team team = {0, wanted};
  EXPECT_OK(muster_group_split(parent.group, color, key, &team.group, nullptr));
  ExpectMembers(team);
  return team;
}

void Free(const Team& team) {
  EXPECT_OK(muster_group_free(team.group, nullptr));
}

TEST(Groups, TheWorldHasEveryRank) { ExpectMembers(World()); }

TEST(Groups, DisjointOnesWorkSideBySide) {
  const Team team = NewTeam(RanksWithParity(muster_rank() % 2));
  ExpectMembers(team);
  TryEverything({.team = team, .root = team.size() - 1});
  Free(team);
}

TEST(Groups, OneRankCopies) {
  const Team team = NewTeam({muster_rank()});
  TryEverything({.team = team, .op = MUSTER_AVERAGE});
  Free(team);
}

TEST(Groups, OutsidersTakeNoPartAndAreRefused) {
  NEEDS_RANKS(2);
  std::vector<int> ranks = World().ranks;
  std::erase(ranks, 0);
  const Team team = NewTeam(ranks);
  ExpectMembers(team);
  const Array array(MUSTER_INT32, {7});
  const muster_options options = CallOptions();
  if (muster_rank() == 0) {
    EXPECT_REFUSED(muster_broadcast(team.group, array.get(), 1, &options),
                   "not in this group");
    EXPECT_REFUSED(muster_barrier(team.group, nullptr), "not in this group");
  } else {
    EXPECT_REFUSED(muster_broadcast(team.group, array.get(), 0, &options),
                   "source is rank 0");
    TryEverything({.team = team});
  }
  EXPECT_TRUE(array.Holds({7}));
  Free(team);
}

TEST(Groups, OverlappingOnesTakeTurns) {
  NEEDS_RANKS(3);
  const Team teams[] = {NewTeam({0, 1}), NewTeam({1, 2}), NewTeam({0, 2}),
                        NewTeam({0, 1})};
  for (const int root : {0, 1}) {
    for (const Team& team : teams) {
      if (team.position() >= 0) TryReductions({.team = team, .root = root});
    }
    TryAllReduce({});
  }
  for (const Team& team : teams) Free(team);
}

TEST(Groups, AFreedOneIsGoneAndCanBeMadeAgain) {
  for (int round = 0; round < 2; ++round) {
    const Team team = NewTeam(World().ranks);
    TryAllReduce({.team = team});
    Free(team);
    EXPECT_EQ(muster_group_size(team.group), -1);
    EXPECT_EQ(muster_group_rank(team.group), -1);
    EXPECT_REFUSED(muster_barrier(team.group, nullptr), "group");
  }
}

TEST(Groups, EndWithFinalizeAfterWhichInitWorksAgain) {
  const Team team = NewTeam(World().ranks);
  TryAllReduce({.team = team});
  EXPECT_OK(muster_finalize(nullptr));
  EXPECT_EQ(muster_rank(), -1);
  EXPECT_OK(muster_init(nullptr));
  EXPECT_EQ(muster_group_size(team.group), -1);
  TryAllReduce({});
}

TEST(Groups, BadListsAreRefused) {
  const std::vector<int> lists[] = {{}, {-1}, {0, 0}, {muster_world_size()}};
  for (const std::vector<int>& ranks : lists) {
    muster_group group = 0;
    EXPECT_REFUSED(muster_group_new(ranks.data(), ranks.size(), &group), "");
  }
}

TEST(Split, KeysGiveTheOrder) {
  std::vector<int> ranks = World().ranks;
  std::ranges::reverse(ranks);
  const Team reversed = Split(World(), 7, -muster_rank(), ranks);
  TryEverything({.team = reversed});

  // Equal keys keep the parent's order.
  const int parity = muster_rank() % 2;
  std::erase_if(ranks, [&](int rank) { return rank % 2 != parity; });
  const Team half = Split(reversed, parity, 0, ranks);
  Free(reversed);
  TryMoves({.team = half, .layout = Layout::kUnequalParts});
  Free(half);
}

TEST(Split, ANegativeColorJoinsNone) {
  if (muster_rank() % 2 == 0) {
    const Team team = Split(World(), 0, 0, RanksWithParity(0));
    TryAllReduce({.team = team});
    Free(team);
  } else {
    muster_group group = MUSTER_WORLD;
    EXPECT_OK(muster_group_split(MUSTER_WORLD, -1, 0, &group, nullptr));
    EXPECT_EQ(group, 0);
  }
}

}  // namespace
}  // namespace muster::conformance
