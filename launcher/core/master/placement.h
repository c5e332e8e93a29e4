// Who gets a place in a generation, and with which ranks.
#ifndef LAUNCHER_CORE_MASTER_PLACEMENT_H_
#define LAUNCHER_CORE_MASTER_PLACEMENT_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "launcher/core/master/roster.h"
#include "proto/control.pb.h"

namespace muster {

// The number of nodes that the job would have, given so many; 0 if too few.
size_t JobSize(size_t nodes, const proto::JobRules& rules);

// The members of the next generation, by node rank. Former members come before
// spares, unless they keep failing first. Each gets the rank that it asked for,
// else the one that it had, else the next free one in natural order of hosts.
std::vector<NodeRecord*> ChooseMembers(std::vector<NodeRecord*> candidates,
                                       const proto::JobRules& rules);

// A sentence for each former member that lost its place by failing.
std::vector<std::string> Swaps(const std::vector<NodeRecord*>& candidates,
                               const std::vector<NodeRecord*>& members);

// A warning if several members asked for the same node rank.
std::optional<std::string> RepeatedRanks(
    const std::vector<NodeRecord*>& members);

// Tells where nodes can be reached, without resolving any name.
class AddressBook {
 public:
  explicit AddressBook(const std::vector<NodeRecord*>& members);

  bool one_machine() const { return master_address_.empty(); }

  // Where other nodes, or that one, can reach `node`.
  std::string Of(const NodeRecord& node) const;
  std::string Of(const NodeRecord& node, const NodeRecord& from) const;

 private:
  // A node on the master's machine may know itself only by a loopback address.
  // What the others dialled to get there stands in for it.
  std::string master_address_;
};

// Each member's ranks and addresses, by node rank. `shared` has the fields that
// are the same for all.
std::vector<proto::Start> Assign(const std::vector<NodeRecord*>& members,
                                 const proto::Start& shared);

}  // namespace muster

#endif  // LAUNCHER_CORE_MASTER_PLACEMENT_H_
