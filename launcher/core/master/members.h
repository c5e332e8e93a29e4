// Who gets a place in a generation, and with which node rank.
#ifndef LAUNCHER_CORE_MASTER_MEMBERS_H_
#define LAUNCHER_CORE_MASTER_MEMBERS_H_

#include <optional>
#include <string>
#include <vector>

#include "launcher/core/master/roster.h"
#include "proto/control.pb.h"

namespace muster {

// The number of nodes that the job would have, given so many at one location; 0
// if too few.
size_t JobSize(size_t nodes, const proto::JobRules& rules);
// The same for these nodes, wherever they are.
size_t JobSize(const std::vector<NodeRecord*>& nodes,
               const proto::JobRules& rules);

// The members of the next generation, by node rank. Former members come before
// spares, unless they have a fault or keep failing first, and a free place goes
// to the spare that is nearest to its last holder. `former_locations` is by
// node rank.
//
// Each gets the rank that it asked for, else the one that it had, else the next
// free one in natural order of hosts. If none asked, they are then ordered by
// location.
std::vector<NodeRecord*> ChooseMembers(
    std::vector<NodeRecord*> candidates, const proto::JobRules& rules,
    const std::vector<std::string>& former_locations);

// A sentence for each former member that lost its place by failing.
std::vector<std::string> Swaps(const std::vector<NodeRecord*>& candidates,
                               const std::vector<NodeRecord*>& members);

// A warning if several members asked for the same node rank.
std::optional<std::string> RepeatedRanks(
    const std::vector<NodeRecord*>& members);

}  // namespace muster

#endif  // LAUNCHER_CORE_MASTER_MEMBERS_H_
