// The lists of ranks and hosts in a verdict, which must not grow with the job.
#ifndef LAUNCHER_CORE_RANK_LIST_H_
#define LAUNCHER_CORE_RANK_LIST_H_

#include <cstdint>
#include <string>
#include <vector>

#include "proto/verdict.pb.h"

namespace muster {

// Each list keeps as many of its first items as fold into 4 KiB of text. That
// is enough for any choice of 1,024 ranks.
proto::RankList ToRankList(std::vector<uint32_t> ranks);
proto::RankSet ToRankSet(std::vector<uint32_t> ranks,
                         std::vector<std::string> hosts);

// Without the omitted ones. Skips what is no ascending range of possible ranks.
std::vector<uint32_t> RanksIn(const proto::RankList& list);

// "rank 3", "ranks 0-2,7, and 950 more"
std::string RanksText(const proto::RankList& list);
// "gpu[16-17], and 950 more"
std::string HostsText(const proto::RankSet& set);

}  // namespace muster

#endif  // LAUNCHER_CORE_RANK_LIST_H_
