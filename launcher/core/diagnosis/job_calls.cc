#include "launcher/core/diagnosis/job_calls.h"

#include <algorithm>
#include <utility>

#include "common/host_list.h"
#include "common/rank_set.h"
#include "launcher/base/wording.h"
#include "launcher/core/rank_list.h"

namespace muster {

using proto::CallSummary;

void JobCalls::AddNode(const std::string& host, uint32_t first_rank,
                       uint32_t workers, const CallSummary& summary) {
  for (uint32_t i = 0; i < workers; ++i) ranks_.at(first_rank + i).host = &host;
  std::vector<size_t> indices;
  for (const CallSummary::Group& group : summary.groups()) {
    const auto [entry, is_new] =
        group_indices_.try_emplace(group.name(), groups_.size());
    if (is_new) groups_.push_back({.identity = &group});
    indices.push_back(entry->second);
  }
  for (const Report& report : summary.ranks()) {
    if (report.rank() - first_rank >= workers) continue;
    Rank& rank = ranks_[report.rank()];
    rank.report = &report;
    rank.waits = rank.idle() && report.has_transfer() &&
                 report.transfer().peer() < ranks_.size();
    for (const CallSummary::Position& position : report.positions()) {
      if (position.group() >= indices.size()) continue;
      groups_[indices[position.group()]].positions.emplace_back(report.rank(),
                                                                &position);
    }
    for (const CallSummary::Call& call : report.calls()) {
      if (call.group() >= indices.size()) continue;
      groups_[indices[call.group()]].calls[call.number()].push_back(
          {report.rank(), &call});
      rank.waits = rank.waits || (rank.idle() && !call.ended());
    }
  }
}

std::vector<uint32_t> JobCalls::Members(const Group& group) const {
  std::vector<uint32_t> members;
  const auto& runs = group.identity->members();
  if (!runs.empty() && RankSet::Decode(runs, ranks_.size())) {
    for (int i = 0; i < runs.size(); i += 3) {
      for (uint32_t k = 0; k < runs[i + 1]; ++k)
        members.push_back(runs[i] + k * runs[i + 2]);
    }
    return members;
  }
  for (const auto& [rank, position] : group.positions) members.push_back(rank);
  std::ranges::sort(members);
  return members;
}

proto::RankSet JobCalls::WithHosts(std::vector<uint32_t> ranks) const {
  std::ranges::sort(ranks);
  std::vector<std::string> hosts;
  for (const uint32_t rank : ranks) {
    const std::string* host = ranks_[rank].host;
    if (host != nullptr && (hosts.empty() || hosts.back() != *host))
      hosts.push_back(*host);
  }
  return ToRankSet(std::move(ranks), std::move(hosts));
}

proto::Diagnosis::Side JobCalls::SideOf(std::vector<uint32_t> ranks,
                                        const Group& group,
                                        const CallSummary::Call& call) const {
  proto::Diagnosis::Side side;
  *side.mutable_ranks() = WithHosts(std::move(ranks));
  side.set_operation(call.operation().empty() ? "collective"
                                              : call.operation());
  side.set_number(call.number());
  if (group.identity->size() < ranks_.size())
    side.set_group(Ranks(BriefNumbers(Members(group))));
  return side;
}

}  // namespace muster
