#include "launcher/core/master/placement.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "common/host_list.h"

namespace muster {
namespace {

// A node loses its place to a spare only after this many failures, since a
// single one may be chance.
constexpr int kFailuresBeforeSwap = 2;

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

std::optional<uint32_t> AskedRank(const NodeRecord& node) {
  if (!node.hello.has_node_rank()) return std::nullopt;
  return node.hello.node_rank();
}

auto Seniority(const NodeRecord* node) {
  return std::tuple(
      node->status.needs_preflight(),
      node->first_failures >= kFailuresBeforeSwap ? node->first_failures : 0,
      !node->last_node_rank.has_value(), node->arrival);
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

}  // namespace

size_t JobSize(size_t nodes, const proto::JobRules& rules) {
  size_t size = std::min<size_t>(nodes, rules.max_nodes());
  size -= size % rules.node_multiple();
  return size >= rules.min_nodes() ? size : 0;
}

std::vector<NodeRecord*> ChooseMembers(std::vector<NodeRecord*> candidates,
                                       const proto::JobRules& rules) {
  std::ranges::sort(candidates, {}, Seniority);
  candidates.resize(JobSize(candidates.size(), rules));
  std::ranges::sort(candidates, InNaturalOrder);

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
  return members;
}

std::vector<std::string> Swaps(const std::vector<NodeRecord*>& candidates,
                               const std::vector<NodeRecord*>& members) {
  std::vector<std::string> swaps;
  for (const NodeRecord* node : candidates) {
    if (node->first_failures >= kFailuresBeforeSwap && node->last_node_rank &&
        std::ranges::count(members, node) == 0) {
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
