#include "launcher/schedulers/copies.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/host_list.h"
#include "common/status_macros.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/schedulers/slurm/sibling_tasks.h"

namespace muster {
namespace {

uint32_t Hash(const std::string& identity) {
  uint32_t hash = 0;
  for (const unsigned char c : identity) hash = hash * 31 + c;
  return hash;
}

std::string ShortName(const std::string& host) {
  return absl::AsciiStrToLower(host.substr(0, host.find('.')));
}

// Lists may have a host's full name, its short one, or that of an interface.
std::vector<std::string>::const_iterator FindHost(
    const std::vector<std::string>& hosts, const std::string& own) {
  auto found = std::ranges::find(hosts, own);
  if (found == hosts.end() &&
      std::ranges::count(hosts, ShortName(own), ShortName) == 1) {
    found = std::ranges::find(hosts, ShortName(own), ShortName);
  }
  if (found != hosts.end()) return found;
  return std::ranges::find_if(
      hosts, [](const std::string& host) { return LocalAddressOf(host).ok(); });
}

// Whether the flags leave the job's nodes to the scheduler. Under torchrun,
// only --nnodes without a place does not work as it stands.
bool LeavesNodesOpen(const LaunchPlan& plan) {
  const Placement& placement = plan.placement;
  if (placement.standalone || placement.node_rank || placement.endpoint ||
      placement.master_port == 0) {
    return false;
  }
  if (placement.nodes) return placement.nodes->max > 1;
  return !IsTorchrun(plan.invoked_as) &&
         !(placement.master_addr && IsLoopbackName(*placement.master_addr));
}

absl::StatusOr<int> CountHosts(const Copies& copies,
                               const Given<NodeCount>& nodes) {
  if (copies.hosts > 0) return copies.hosts;
  if (nodes) return std::min(nodes->max, copies.count - copies.count_here + 1);
  if (const int hosts = copies.ask_for_hosts ? copies.ask_for_hosts() : 0) {
    return hosts;
  }
  // Hosts that come to different numbers are refused by the master.
  if (copies.count % copies.count_here == 0) {
    return copies.count / copies.count_here;
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s has %d of its %d ranks here, and does not tell on how many hosts "
      "they are. Give that number as --nnodes, or start as many on each host.",
      copies.starter, copies.count_here, copies.count));
}

absl::Status SetPlace(const Copies& copies, int hosts, LaunchPlan& plan) {
  Placement& placement = plan.placement;
  const std::string host = placement.master_addr.value_or(copies.master_host);
  // A node that has --node-rank too dials a given address at torchrun's port.
  const int port = placement.master_port.value_or(
      placement.master_addr && placement.nodes && copies.has_fixed_ranks
          ? kStaticPort
          : PortOf(copies.identity));
  if (host.empty()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s does not tell where its other hosts are. Give "
                        "--master-addr with the name of one.",
                        copies.starter));
  }
  placement.nodes.SetDefault(NodeCount::Exactly(hosts),
                             "the number of hosts of " + copies.starter);
  // Fixed ranks allow neither spares nor a range of sizes.
  if (!copies.has_fixed_ranks ||
      (!placement.backend &&
       placement.nodes->min < std::max(placement.nodes->max, hosts))) {
    placement.backend = Backend::kC10d;
  }
  placement.SetDefaults(hosts, copies.host_rank, host, port, copies.starter);
  if (!placement.is_static()) {
    placement.endpoint = {Endpoint{host, port}, "a host of " + copies.starter};
  }
  if (!placement.job_id) placement.job_id = JobIdOf(copies.identity);
  if (copies.no_replacements) placement.started_nodes = hosts;
  plan.hint_for_wait = copies.hint;
  return absl::OkStatus();
}

// Makes one node of the copies on this host. It returns only in the first.
absl::Status MergeCopies(const Copies& copies, LaunchPlan& plan) {
  absl::Status merged =
      MergeSiblingTasks({.id = JobIdOf(copies.identity + HostName()),
                         .tasks_here = copies.count_here,
                         .local_task_rank = copies.local_rank},
                        plan.workers.command);
  plan.placement.workers.SetDefault(
      {copies.count_here}, absl::StrCat("the ranks of ", copies.starter));
  if (merged.ok() || absl::IsInvalidArgument(merged)) return merged;
  return absl::InvalidArgumentError(absl::StrFormat(
      "the %d ranks that %s has on this host do not all run muster, or cannot "
      "reach each other. Start one on each host, or give --standalone.",
      copies.count_here, copies.starter));
}

}  // namespace

absl::StatusOr<Copies> OneOnEachHost(const std::vector<std::string>& hosts,
                                     const std::string& own,
                                     const std::string& source) {
  std::vector<std::string> distinct;
  std::set<std::string> seen;
  for (const std::string& host : hosts) {
    if (seen.insert(host).second) distinct.push_back(host);
  }
  if (distinct.empty()) {
    return absl::InvalidArgumentError(
        source + " names no host. Correct it, or give --standalone.");
  }
  if (distinct.size() == 1) return Copies();
  const auto found = FindHost(distinct, own);
  if (found == distinct.end()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s names %s, but not this host, %s. Give --nnodes, --node-rank and "
        "--master-addr.",
        source, BriefHosts(distinct), own));
  }
  const int count = static_cast<int>(distinct.size());
  return Copies{.count = count,
                .hosts = count,
                .host_rank = static_cast<int>(found - distinct.begin()),
                .master_host = distinct[0]};
}

absl::Status PlaceAmongCopies(const FoundCopies& found, LaunchPlan& plan) {
  const Placement& placement = plan.placement;
  const bool is_open = LeavesNodesOpen(plan);
  if (absl::IsFailedPrecondition(found.status()) && is_open) {
    plan.remarks.push_back(absl::StrCat("warning: ", found.status().message()));
    return absl::OkStatus();
  }
  if (!found.ok()) return is_open ? found.status() : absl::OkStatus();
  const Copies copies = found->value_or(Copies());
  if (!is_open) {
    const int places = placement.nodes.value_or({}).max;
    if (copies.count_here > 1 && !placement.is_static() && places > 1 &&
        places < copies.count && copies.count > copies.count_here) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s starts %d copies, %d of them here, for a job of %s, which could "
          "so end up on one host. Start one on each host, or leave out "
          "--rdzv-endpoint.",
          copies.starter, copies.count, copies.count_here,
          Count(places, "node")));
    }
    if (copies.count > 1 && !placement.nodes && !placement.standalone) {
      plan.remarks.push_back(absl::StrFormat(
          "warning: this is a job of one node, though %s has %s. For one job "
          "of all, use `muster run` with no address or rank. --standalone says "
          "that one node is meant.",
          copies.starter,
          copies.count == copies.hosts ? Count(copies.count, "host")
                                       : Count(copies.count, "rank")));
    }
    return absl::OkStatus();
  }
  // Any other nodes are started by other means, and so need flags.
  if (copies.count == 1) return absl::OkStatus();
  ASSIGN_OR_RETURN(const int hosts, CountHosts(copies, placement.nodes));
  // On one host, torchrun's nodes find each other at its default address.
  if (hosts == 1 && IsTorchrun(plan.invoked_as)) return absl::OkStatus();
  if (placement.nodes && placement.nodes->min > hosts) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s asks for %s, but %s has %s. Leave it out, or ask for more hosts.",
        placement.nodes.origin().source, Count(placement.nodes->min, "node"),
        copies.starter, Count(hosts, "host")));
  }
  if (hosts > 1) RETURN_IF_ERROR(SetPlace(copies, hosts, plan));
  if (copies.count_here > 1) RETURN_IF_ERROR(MergeCopies(copies, plan));
  for (const std::string& name : copies.own_variables) unsetenv(name.c_str());
  return absl::OkStatus();
}

std::string JobIdOf(const std::string& identity) {
  return absl::StrFormat("%08x", Hash(identity));
}

int PortOf(const std::string& identity) { return DerivedPort(Hash(identity)); }

}  // namespace muster
