#include "launcher/core/master/members.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/host_list.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

// A node loses its place to a spare only after this many failures, since a
// single one may be chance.
constexpr int kFailuresBeforeSwap = 2;

std::optional<uint32_t> AskedRank(const NodeRecord& node) {
  if (!node.hello.has_node_rank()) return std::nullopt;
  return node.hello.node_rank();
}

// The lower, the better a node's claim to a place.
auto Standing(const NodeRecord* node) {
  return std::tuple(
      node->status.needs_preflight(),
      node->fault.empty() ? 0 : 1 + node->bad_links,
      node->first_failures >= kFailuresBeforeSwap ? node->first_failures : 0,
      !node->last_node_rank.has_value());
}

// Fixed ranks leave no choice of nodes, so there locations count for nothing.
const std::string& DomainOf(const NodeRecord* node,
                            const proto::JobRules& rules) {
  static const auto* const kAnywhere = new std::string;
  return rules.static_ranks() ? *kAnywhere : node->hello.location();
}

std::vector<std::string> Levels(const std::string& location) {
  return absl::StrSplit(location, '.', absl::SkipEmpty());
}

// The number of levels, from the top, at which two locations are the same.
ptrdiff_t Nearness(const std::string& a, const std::string& b) {
  const std::vector<std::string> levels = Levels(a);
  const std::vector<std::string> others = Levels(b);
  return std::ranges::mismatch(levels, others).in1 - levels.begin();
}

bool InLocationOrder(const NodeRecord* a, const NodeRecord* b) {
  return a->hello.location() != b->hello.location() &&
         std::ranges::lexicographical_compare(Levels(a->hello.location()),
                                              Levels(b->hello.location()),
                                              NaturalLess);
}

// Sorts by standing. Among the spares, those nearest to the places that have
// become free go first, and the rest in order of arrival.
void SortByClaim(std::vector<NodeRecord*>& nodes,
                 const std::vector<std::string>& former_locations) {
  std::ranges::sort(nodes, {}, [](const NodeRecord* node) {
    return std::pair(Standing(node), node->arrival);
  });
  auto [spare, end] = std::ranges::equal_range(
      nodes, std::tuple(false, 0, 0, true), {}, Standing);
  std::set<uint32_t> held;
  for (auto node = nodes.begin(); node != spare; ++node)
    held.insert((*node)->last_node_rank.value_or(0));
  for (uint32_t rank = 0; rank < former_locations.size() && spare != end;
       ++rank) {
    if (held.contains(rank) || former_locations[rank].empty()) continue;
    const auto nearest =
        std::ranges::max_element(spare, end, {}, [&](const NodeRecord* node) {
          return Nearness(node->hello.location(), former_locations[rank]);
        });
    std::rotate(spare++, nearest, nearest + 1);
  }
}

// Takes nodes in groups of --node-multiple from one location. A group's turn
// comes with that of its last node.
std::vector<NodeRecord*> TakeGroups(const std::vector<NodeRecord*>& by_claim,
                                    const proto::JobRules& rules) {
  const size_t size = JobSize(by_claim, rules);
  std::vector<NodeRecord*> taken;
  std::map<std::string, std::vector<NodeRecord*>> open_groups;
  for (auto node = by_claim.begin(); taken.size() < size; ++node) {
    std::vector<NodeRecord*>& group = open_groups[DomainOf(*node, rules)];
    group.push_back(*node);
    if (group.size() < rules.node_multiple()) continue;
    taken.insert(taken.end(), group.begin(), group.end());
    group.clear();
  }
  return taken;
}

bool InNaturalOrder(const NodeRecord* a, const NodeRecord* b) {
  if (a->hello.host() != b->hello.host()) {
    return NaturalLess(a->hello.host(), b->hello.host());
  }
  if (a->hello.address() != b->hello.address()) {
    return NaturalLess(a->hello.address(), b->hello.address());
  }
  return std::pair(a->hello.pid(), a->id()) <
         std::pair(b->hello.pid(), b->id());
}

std::map<uint32_t, std::vector<std::string>> HostsByAskedRank(
    const std::vector<NodeRecord*>& nodes) {
  std::map<uint32_t, std::vector<std::string>> hosts;
  for (const NodeRecord* node : nodes) {
    if (const auto rank = AskedRank(*node)) {
      hosts[*rank].push_back(node->hello.host());
    }
  }
  return hosts;
}

}  // namespace

size_t JobSize(size_t nodes, const proto::JobRules& rules) {
  size_t size = std::min<size_t>(nodes, rules.max_nodes());
  size -= size % rules.node_multiple();
  return size >= rules.min_nodes() ? size : 0;
}

size_t JobSize(const std::vector<NodeRecord*>& nodes,
               const proto::JobRules& rules) {
  const uint32_t multiple = rules.node_multiple();
  if (multiple == 1) return JobSize(nodes.size(), rules);
  std::map<absl::string_view, size_t> counts;
  size_t usable = 0;
  for (const NodeRecord* node : nodes) {
    if (++counts[DomainOf(node, rules)] % multiple == 0) usable += multiple;
  }
  return JobSize(usable, rules);
}

std::vector<NodeRecord*> ChooseMembers(
    std::vector<NodeRecord*> candidates, const proto::JobRules& rules,
    const std::vector<std::string>& former_locations) {
  SortByClaim(candidates, former_locations);
  candidates = TakeGroups(candidates, rules);
  std::ranges::sort(candidates, InNaturalOrder);
  std::ranges::stable_sort(candidates, InLocationOrder);

  const auto askers = HostsByAskedRank(candidates);
  const auto honoured_rank = [&](const NodeRecord* node) {
    constexpr uint32_t kNone = std::numeric_limits<uint32_t>::max();
    const std::optional<uint32_t> rank = AskedRank(*node);
    return rank && askers.at(*rank).size() == 1 ? *rank : kNone;
  };
  std::ranges::stable_sort(candidates, {}, honoured_rank);

  std::vector<NodeRecord*> members(candidates.size());
  const auto place = [&](NodeRecord*& node, size_t rank) {
    if (rank < members.size() && members[rank] == nullptr) {
      members[rank] = std::exchange(node, nullptr);
    }
  };
  for (NodeRecord*& node : candidates) place(node, honoured_rank(node));
  for (NodeRecord*& node : candidates) {
    if (node != nullptr && node->last_node_rank) {
      place(node, *node->last_node_rank);
    }
  }
  size_t next = 0;
  for (NodeRecord*& node : candidates) {
    while (node != nullptr) place(node, next++);
  }
  if (askers.empty()) std::ranges::stable_sort(members, InLocationOrder);
  return members;
}

std::vector<std::string> Swaps(const std::vector<NodeRecord*>& candidates,
                               const std::vector<NodeRecord*>& members) {
  std::vector<std::string> swaps;
  for (const NodeRecord* node : candidates) {
    if ((node->first_failures < kFailuresBeforeSwap && node->fault.empty()) ||
        !node->last_node_rank || std::ranges::count(members, node) > 0) {
      continue;
    }
    if (!node->fault.empty()) {
      swaps.push_back(absl::StrFormat("%s becomes a spare: %s",
                                      node->hello.host(), node->fault));
    } else {
      swaps.push_back(
          absl::StrFormat("%s has failed first %d times, so it becomes a spare",
                          node->hello.host(), node->first_failures));
    }
  }
  return swaps;
}

std::optional<std::string> RepeatedRanks(
    const std::vector<NodeRecord*>& members) {
  for (const auto& [rank, hosts] : HostsByAskedRank(members)) {
    if (hosts.size() == 1) continue;
    return absl::StrFormat(
        "warning: %d nodes (%s) have --node-rank %d, so their ranks follow "
        "their host names. Give each its own, or none.",
        hosts.size(), BriefHosts(hosts), rank);
  }
  return std::nullopt;
}

}  // namespace muster
