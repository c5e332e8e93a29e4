#include "launcher/core/rank_list.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/bootstrap.h"
#include "common/host_list.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

constexpr size_t kMaxListBytes = 4096;

// Sorts `items`, and cuts them short. Returns how many were cut off.
template <typename Item, typename Less>
size_t Shorten(std::vector<Item>& items, Less less,
               std::string (*fold)(std::vector<Item>)) {
  if (!std::ranges::is_sorted(items, less)) std::ranges::sort(items, less);
  items.erase(std::unique(items.begin(), items.end()), items.end());
  const size_t all = items.size();
  while (items.size() > 1 && fold(items).size() > kMaxListBytes) {
    items.resize(items.size() / 2);
  }
  return all - items.size();
}

std::string AndMore(const std::string& shown, uint32_t omitted) {
  return omitted == 0 ? shown : absl::StrCat(shown, ", and ", omitted, " more");
}

}  // namespace

proto::RankList ToRankList(std::vector<uint32_t> ranks) {
  proto::RankList list;
  list.set_omitted(Shorten(ranks, std::less(), FoldNumbers));
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (i == 0 || ranks[i - 1] + 1 != ranks[i]) list.add_bounds(ranks[i]);
    if (i + 1 == ranks.size() || ranks[i] + 1 != ranks[i + 1]) {
      list.add_bounds(ranks[i]);
    }
  }
  return list;
}

proto::RankSet ToRankSet(std::vector<uint32_t> ranks,
                         std::vector<std::string> hosts) {
  proto::RankSet set;
  *set.mutable_ranks() = ToRankList(std::move(ranks));
  set.set_omitted_hosts(Shorten(hosts, NaturalLess, FoldHosts));
  set.set_hosts(FoldHosts(std::move(hosts)));
  return set;
}

std::vector<uint32_t> RanksIn(const proto::RankList& list) {
  std::vector<uint32_t> ranks;
  for (int i = 0; i + 1 < list.bounds_size(); i += 2) {
    const uint32_t first = list.bounds(i);
    const uint32_t last = list.bounds(i + 1);
    if (last >= kMaxWorldSize || (!ranks.empty() && first <= ranks.back())) {
      continue;
    }
    for (uint32_t rank = first; rank <= last; ++rank) ranks.push_back(rank);
  }
  return ranks;
}

std::string RanksText(const proto::RankList& list) {
  return Ranks(AndMore(FoldNumbers(RanksIn(list)), list.omitted()));
}

std::string HostsText(const proto::RankSet& set) {
  return AndMore(set.hosts(), set.omitted_hosts());
}

}  // namespace muster
