#include "launcher/core/master/placement.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/match.h"

namespace muster {
namespace {

// Shares a machine's GPUs among its nodes, each of which numbers them its own
// way.
class MachineGpus {
 public:
  // Takes a run of free GPUs, one for each of the node's workers, and returns
  // the first one's index. If too few are free, the run goes past the end of
  // the list.
  uint32_t Take(const proto::Hello& node) {
    const auto& gpus = node.gpus();
    if (gpus.empty()) return std::exchange(unnamed_, unnamed_ + node.workers());
    int first = 0;
    const auto end = [&] {
      return std::min(first + static_cast<int>(node.workers()), gpus.size());
    };
    for (int i = 0; i < end(); ++i) {
      if (taken_.contains(gpus[i])) first = i + 1;
    }
    taken_.insert(gpus.begin() + first, gpus.begin() + end());
    return first;
  }

 private:
  std::set<std::string> taken_;
  uint32_t unnamed_ = 0;  // taken by nodes that list none
};

bool IsOnMasterMachine(const std::string& address) {
  return address.empty() || address == "::1" ||
         absl::StartsWith(address, "127.");
}

// The addresses that may connect to PyTorch's store. Connections from its own
// machine are checked by their user instead.
std::set<std::string> StoreClients(const std::vector<NodeRecord*>& members,
                                   const AddressBook& addresses) {
  std::set<std::string> clients;
  for (const NodeRecord* node : members) {
    if (node == members.front()) continue;
    const proto::Hello& hello = node->hello;
    clients.insert({addresses.Of(*node), hello.seen_from()});
    clients.insert(hello.interface_addresses().begin(),
                   hello.interface_addresses().end());
  }
  std::erase_if(clients, IsOnMasterMachine);
  return clients;
}

// Whether `node` reaches the master on `host` through a mapped port, or an
// address that leads there. Only that port is then known to be forwarded.
bool IsForwarded(const proto::Hello& node, const proto::Hello& host) {
  const bool hosts_master = host.dialed().empty() && host.standby_port() != 0;
  if (!hosts_master || node.dialed().empty()) return false;
  return (node.dialed_port() != host.dialed_port() &&
          node.dialed_port() != host.standby_port()) ||
         (!IsOnMasterMachine(node.dialed()) && !host.address_given() &&
          std::ranges::count(host.interface_addresses(), node.dialed()) == 0);
}

}  // namespace

AddressBook::AddressBook(const std::vector<NodeRecord*>& members) {
  for (const NodeRecord* node : members) {
    if (!IsOnMasterMachine(node->hello.dialed())) {
      master_address_ = node->hello.dialed();
      return;
    }
  }
}

std::string AddressBook::Of(const NodeRecord& node) const {
  const std::string& own = node.hello.address();
  if (node.hello.address_given() || !IsOnMasterMachine(own)) return own;
  if (!one_machine()) return master_address_;
  return "127.0.0.1";
}

std::string AddressBook::Of(const NodeRecord& node,
                            const NodeRecord& from) const {
  const bool known_to_work = !node.hello.address_given() &&
                             IsOnMasterMachine(node.hello.address()) &&
                             !IsOnMasterMachine(from.hello.dialed());
  return known_to_work ? from.hello.dialed() : Of(node);
}

std::vector<proto::Start> Assign(const std::vector<NodeRecord*>& members,
                                 const proto::Start& shared) {
  const AddressBook addresses(members);
  const NodeRecord& first = *members.front();
  uint32_t world_size = 0;
  std::map<std::string, uint32_t> by_role;
  std::map<std::string, uint32_t> by_machine;
  std::map<std::string, MachineGpus> gpus;

  std::vector<proto::Start> starts(members.size(), shared);
  for (size_t rank = 0; rank < members.size(); ++rank) {
    const proto::Hello& hello = members[rank]->hello;
    const auto take = [&](uint32_t& count) {
      return std::exchange(count, count + hello.workers());
    };
    proto::Start& start = starts[rank];
    start.set_node_rank(rank);
    start.set_nodes(members.size());
    start.set_first_rank(take(world_size));
    start.set_first_role_rank(take(by_role[hello.role()]));
    start.set_first_machine_rank(take(by_machine[hello.machine()]));
    start.set_first_device(gpus[hello.machine()].Take(hello));
    start.set_address(addresses.Of(*members[rank]));
    start.mutable_store()->set_host(addresses.Of(first, *members[rank]));
    start.mutable_store()->set_port(first.status.store_port());
    start.set_store_is_served(first.status.serves_store());
    // The master's port serves the store too.
    if (start.store_is_served() && IsForwarded(hello, first.hello)) {
      start.mutable_store()->set_host(hello.dialed());
      start.mutable_store()->set_port(hello.dialed_port());
    }
  }
  for (size_t rank = 0; rank < members.size(); ++rank) {
    const proto::Hello& hello = members[rank]->hello;
    starts[rank].set_world_size(world_size);
    starts[rank].set_role_size(by_role[hello.role()]);
    starts[rank].set_machine_size(by_machine[hello.machine()]);
    if (hello.wants_layout()) {
      for (size_t other = 0; other < members.size(); ++other) {
        proto::Start::Node& node = *starts[rank].add_layout();
        node.set_address(starts[other].address());
        node.set_workers(members[other]->hello.workers());
        *node.mutable_worker_ports() = members[other]->status.worker_ports();
      }
    }
  }
  if (first.hello.guards_store() && first.status.serves_store()) {
    const std::set<std::string> clients = StoreClients(members, addresses);
    starts[0].mutable_store_clients()->Add(clients.begin(), clients.end());
  }
  return starts;
}

}  // namespace muster
