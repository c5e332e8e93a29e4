// Finds a collective that the members of its group call in different ways.
#include <algorithm>
#include <map>
#include <utility>

#include "launcher/core/diagnosis/job_calls.h"

namespace muster {
namespace {

using proto::Diagnosis;
using Entry = JobCalls::Group::Entry;

constexpr size_t kMaxSides = 4;

auto Signature(const Entry& entry) {
  return std::pair<absl::string_view, absl::string_view>(
      entry.call->operation(), entry.call->size());
}

// The odd ones are the culprits. If no way has most ranks, all are.
Diagnosis Compare(const JobCalls& job, const JobCalls::Group& group,
                  const std::vector<Entry>& entries) {
  struct Way {
    const proto::CallSummary::Call* call = nullptr;
    std::vector<uint32_t> ranks;
  };
  std::map<decltype(Signature(entries[0])), Way> by_signature;
  for (const Entry& entry : entries) {
    Way& way = by_signature[Signature(entry)];
    way.call = entry.call;
    way.ranks.push_back(entry.rank);
  }
  std::vector<Way> ways;
  ways.reserve(by_signature.size());
  for (auto& [signature, way] : by_signature) ways.push_back(std::move(way));
  std::ranges::sort(ways, {}, [](const Way& way) {
    return std::pair(way.ranks.size(), way.ranks[0]);
  });

  const bool tie = ways.back().ranks.size() == ways.end()[-2].ranks.size();
  std::vector<uint32_t> culprits;
  Diagnosis diagnosis;
  for (size_t i = 0; i < ways.size(); ++i) {
    const bool commonest = i + 1 == ways.size();
    if (tie || !commonest)
      culprits.insert(culprits.end(), ways[i].ranks.begin(),
                      ways[i].ranks.end());
    if (i + 1 >= kMaxSides && !commonest) continue;
    Diagnosis::Side& side = *diagnosis.add_sides() =
        job.SideOf(ways[i].ranks, group, *ways[i].call);
    side.set_argument(ways[i].call->argument());
  }
  // The mismatch has lasted since the last of them came.
  absl::Duration waited = absl::InfiniteDuration();
  for (const Entry& entry : entries) {
    if (!entry.call->ended())
      waited = std::min(waited, job.ranks()[entry.rank].idle_for);
  }
  if (waited != absl::InfiniteDuration())
    diagnosis.set_waited_us(absl::ToInt64Microseconds(waited));
  diagnosis.set_kind(Diagnosis::MISMATCH);
  *diagnosis.mutable_culprits() = job.WithHosts(std::move(culprits));
  return diagnosis;
}

}  // namespace

Wait FindMismatch(const JobCalls& job, bool any_ended) {
  for (const JobCalls::Group& group : job.groups()) {
    for (const auto& [number, all] : group.calls) {
      std::vector<Entry> entries = all;
      std::erase_if(entries, [](const Entry& entry) {
        return entry.call->operation().empty();
      });
      bool differ = false;
      bool open = false;
      for (const Entry& entry : entries) {
        differ = differ || Signature(entry) != Signature(entries[0]);
        open = open || !entry.call->ended();
      }
      if (!differ || !(open || any_ended)) continue;
      return {.diagnosis = Compare(job, group, entries),
              .is_hopeless = entries.size() == group.identity->size()};
    }
  }
  return {};
}

}  // namespace muster
