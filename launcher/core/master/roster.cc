#include "launcher/core/master/roster.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/host_list.h"
#include "common/version.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

constexpr size_t kMaxNameBytes = 4096;
constexpr size_t kMaxGpuListBytes = 16384;

std::string NodeName(const proto::Hello& hello) {
  return absl::StrFormat("%s (pid %d)", hello.host(), hello.pid());
}

// The settings on which all nodes must agree, as the user would type them.
std::vector<std::string> SharedSettings(const proto::JobRules& rules) {
  return {
      absl::StrCat("--rdzv-backend ", rules.static_ranks() ? "static" : "c10d"),
      // torchrun's static nodes each use their own id, so ours may differ too.
      absl::StrCat("--rdzv-id ", rules.static_ranks() ? "" : rules.job_id()),
      IsElastic(rules)
          ? absl::StrCat("--nnodes ", rules.min_nodes(), ":", rules.max_nodes())
          : absl::StrCat("--nnodes ", rules.max_nodes()),
      absl::StrCat("--node-multiple ", rules.node_multiple()),
      rules.failover() ? "--failover" : "no --failover",
      absl::StrCat("--framework ",
                   rules.framework().empty() ? "torch" : rules.framework()),
  };
}

bool IsWellFormed(const proto::Hello& hello, const proto::JobRules& rules) {
  for (const std::string* name :
       {&hello.host(), &hello.machine(), &hello.role(), &hello.address(),
        &hello.dialed(), &hello.location()}) {
    if (name->size() > kMaxNameBytes) return false;
  }
  size_t address_bytes = 0;
  for (const std::string& address : hello.interface_addresses()) {
    address_bytes += address.size() + 1;
  }
  if (address_bytes > kMaxNameBytes) return false;
  size_t gpu_bytes = 0;
  for (const std::string& gpu : hello.gpus()) gpu_bytes += gpu.size() + 1;
  return gpu_bytes <= kMaxGpuListBytes && hello.node_id() != 0 &&
         hello.workers() > 0 &&
         hello.workers() <= kMaxWorldSize / rules.max_nodes() &&
         (!rules.static_ranks() ||
          (hello.has_node_rank() && hello.node_rank() < rules.max_nodes()));
}

}  // namespace

std::string NodeRecord::Name() const { return NodeName(hello); }

std::optional<std::string> Contradiction(const proto::Hello& hello,
                                         const proto::JobRules& rules,
                                         const std::string& master_host) {
  if (hello.protocol() != kProtocolVersion) {
    return absl::StrFormat(
        "%s runs muster %s (protocol %d), which cannot work with muster %s "
        "(protocol %d) on %s. Install the same version on all nodes.",
        NodeName(hello), hello.version(), hello.protocol(), kVersion,
        kProtocolVersion, master_host);
  }
  const std::vector<std::string> theirs = SharedSettings(hello.rules());
  const std::vector<std::string> ours = SharedSettings(rules);
  for (size_t i = 0; i < ours.size(); ++i) {
    if (theirs[i] == ours[i]) continue;
    return absl::StrFormat(
        "%s has %s, but the master on %s has %s. Give all nodes of a job the "
        "same, and each job a port of its own.",
        NodeName(hello), theirs[i], master_host, ours[i]);
  }
  if (!IsWellFormed(hello, rules)) {
    return absl::StrFormat(
        "%s asks for a node rank or a number of workers that this job cannot "
        "have. A job has at most %d workers.",
        NodeName(hello).substr(0, kMaxNameBytes), kMaxWorldSize);
  }
  return std::nullopt;
}

std::optional<std::string> OtherJob(const proto::Hello& newcomer,
                                    const Roster& roster,
                                    const proto::JobRules& rules) {
  const bool has_past = newcomer.status().master_id() != 0;
  if (rules.static_ranks() || has_past || roster.size() < rules.max_nodes()) {
    return std::nullopt;
  }
  const NodeRecord* member = nullptr;
  uint32_t members = 0;
  for (const auto& [id, node] : roster) {
    if (node.leaving() || node.drained || !node.status.unfit().empty())
      continue;
    // This job's nodes differ by design, so a command tells nothing.
    if (member != nullptr && member->hello.command() != node.hello.command()) {
      return std::nullopt;
    }
    if (member == nullptr ||
        (node.connected() && node.hello.machine() == newcomer.machine())) {
      member = &node;
    }
    ++members;
  }
  if (member == nullptr || members < rules.max_nodes()) return std::nullopt;
  // A standing master that has just restarted does not know the member's
  // command.
  const bool same_command = member->hello.command() == 0 ||
                            member->hello.command() == newcomer.command();
  // Two runs of one command may differ in their environment, and a node is no
  // useful spare for another on the same machine.
  const bool run_twice = rules.max_nodes() == 1 && member->connected() &&
                         member->hello.machine() == newcomer.machine();
  if (same_command && !run_twice) return std::nullopt;
  return absl::StrFormat(
      "job %s is already running %s, as %s, so %s would never run its own. "
      "Give each job its own --rdzv-id and port%s.",
      rules.job_id(), same_command ? "on this machine" : "another command",
      member->Name(), NodeName(newcomer),
      rules.max_nodes() == 1 ? ", or use --standalone" : "");
}

std::string RankClash(const NodeRecord& holder, const NodeRecord& newcomer) {
  return absl::StrFormat(
      "node rank %d is claimed by both %s and %s. Give each its own "
      "--node-rank or RANK, and each job a port of its own.",
      holder.hello.node_rank(), holder.Name(), newcomer.Name());
}

std::string Progress(const Roster& roster, const proto::JobRules& rules,
                     const std::vector<std::string>& former_hosts) {
  std::vector<std::string> hosts;
  std::set<uint32_t> ranks;
  std::set<absl::string_view> locations;
  for (const auto& [id, node] : roster) {
    if (!node.eligible()) continue;
    hosts.push_back(node.hello.host());
    locations.insert(node.hello.location());
    if (node.hello.has_node_rank()) ranks.insert(node.hello.node_rank());
  }
  const uint32_t multiple = rules.node_multiple();
  const uint32_t needed =
      (rules.min_nodes() + multiple - 1) / multiple * multiple;
  std::string text = absl::StrFormat(
      "%d of %s%s joined%s%s.", hosts.size(),
      IsElastic(rules) ? "at least " : "", Count(needed, "node"),
      hosts.empty() ? "" : ": ", BriefHosts(hosts));
  if (hosts.size() >= needed) {
    if (multiple == 1 || locations.size() < 2 || rules.static_ranks())
      return text;
    return absl::StrFormat(
        "%s They are at %d locations, and --node-multiple %d counts within "
        "each.",
        text, locations.size(), multiple);
  }

  std::vector<std::string> missing_hosts;
  std::multiset<std::string> present(hosts.begin(), hosts.end());
  for (const std::string& host : former_hosts) {
    if (present.extract(host).empty()) missing_hosts.push_back(host);
  }
  std::string missing = Count(needed - hosts.size(), "node");
  if (!IsElastic(rules) && ranks.size() == hosts.size()) {
    std::vector<uint32_t> missing_ranks;
    for (uint32_t rank = 0; rank < rules.max_nodes(); ++rank) {
      if (!ranks.contains(rank)) missing_ranks.push_back(rank);
    }
    missing = absl::StrCat("node ", Ranks(BriefNumbers(missing_ranks)));
  }
  if (!missing_hosts.empty()) {
    absl::StrAppend(&missing, " (before: ", BriefHosts(missing_hosts), ")");
  }
  return absl::StrCat(text, " Missing: ", missing, ".");
}

}  // namespace muster
