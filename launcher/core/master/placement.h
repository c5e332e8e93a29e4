// The ranks, GPUs and addresses of a generation's members.
#ifndef LAUNCHER_CORE_MASTER_PLACEMENT_H_
#define LAUNCHER_CORE_MASTER_PLACEMENT_H_

#include <cstddef>
#include <string>
#include <vector>

#include "launcher/core/master/roster.h"
#include "proto/control.pb.h"

namespace muster {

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
