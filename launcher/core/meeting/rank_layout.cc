#include "launcher/core/meeting/rank_layout.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/host_list.h"
#include "launcher/base/wording.h"

namespace muster {

const RankLayout::Node& RankLayout::NodeOf(uint32_t rank) const {
  return *std::ranges::partition_point(nodes, [rank](const Node& node) {
    return node.first_rank + node.workers <= rank;
  });
}

std::string RankLayout::Name(
    const std::function<bool(uint32_t rank)>& included) const {
  std::vector<uint32_t> ranks;
  std::vector<std::string> hosts;
  for (const Node& node : nodes) {
    for (uint32_t rank = node.first_rank; node.Has(rank); ++rank) {
      if (!included(rank)) continue;
      ranks.push_back(rank);
      if (hosts.empty() || hosts.back() != node.host)
        hosts.push_back(node.host);
    }
  }
  return absl::StrCat(Ranks(BriefNumbers(ranks)), " on ", BriefHosts(hosts));
}

}  // namespace muster
