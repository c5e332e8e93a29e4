// Follows who waits for whom, to the ranks that wait for nobody.
#include <algorithm>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "launcher/core/diagnosis/job_calls.h"
#include "launcher/core/rank_list.h"

namespace muster {
namespace {

using proto::Diagnosis;

constexpr size_t kMaxSides = 4;
constexpr size_t kMaxPasses = 32;

// A collective or a transfer that ranks wait in.
struct OpenCall {
  const JobCalls::Group* group = nullptr;  // null for a transfer
  const proto::CallSummary::Call* call = nullptr;
  std::vector<uint32_t> waiters;
  std::vector<uint32_t> absent;
  std::vector<uint32_t> culprits;  // the absent that wait for nobody
  bool unsure = false;             // an absent rank may be in it after all
  bool has_exit = false;           // the culprits have exited
  absl::Duration longest;
};

// Only a group's earliest open collective counts, since the later ones wait for
// that.
std::optional<OpenCall> OpenCollective(const JobCalls& job,
                                       const JobCalls::Group& group) {
  for (const auto& [number, entries] : group.calls) {
    OpenCall open{.group = &group};
    for (const JobCalls::Group::Entry& entry : entries) {
      if (entry.call->ended() || !job.ranks()[entry.rank].idle()) continue;
      if (open.call == nullptr || open.call->operation().empty())
        open.call = entry.call;
      open.waiters.push_back(entry.rank);
    }
    if (open.waiters.empty()) continue;
    absl::flat_hash_set<uint32_t> came(open.waiters.begin(),
                                       open.waiters.end());
    for (const auto& [rank, position] : group.positions) {
      if (position->begun() >= number) came.insert(rank);
    }
    const std::vector<uint32_t> members = job.Members(group);
    open.unsure = members.size() < group.identity->size();
    for (const uint32_t rank : members) {
      if (!came.contains(rank)) open.absent.push_back(rank);
    }
    return open;
  }
  return std::nullopt;
}

std::optional<OpenCall> OpenTransfer(const JobCalls& job, uint32_t rank) {
  const JobCalls::Rank& self = job.ranks()[rank];
  if (!self.waits || !self.report->has_transfer() ||
      self.report->transfer().peer() >= job.ranks().size()) {
    return std::nullopt;
  }
  const auto& transfer = self.report->transfer();
  const JobCalls::Rank& peer = job.ranks()[transfer.peer()];
  OpenCall open{.waiters = {rank}};
  if (!peer.waits || !peer.report->has_transfer() ||
      peer.report->transfer().peer() != rank ||
      peer.report->transfer().sends() == transfer.sends()) {
    open.absent = {transfer.peer()};
  }
  return open;
}

std::vector<OpenCall> OpenCalls(const JobCalls& job) {
  std::vector<OpenCall> calls;
  for (const JobCalls::Group& group : job.groups()) {
    if (auto open = OpenCollective(job, group))
      calls.push_back(*std::move(open));
  }
  for (uint32_t rank = 0; rank < job.ranks().size(); ++rank) {
    if (auto open = OpenTransfer(job, rank)) calls.push_back(*std::move(open));
  }
  for (OpenCall& open : calls) {
    for (const uint32_t rank : open.absent) {
      open.unsure = open.unsure || job.ranks()[rank].unsure();
      if (!job.ranks()[rank].waits && !job.ranks()[rank].unsure())
        open.culprits.push_back(rank);
    }
    // A rank that has exited can never come, whatever the others do.
    const auto stays = [&](uint32_t rank) {
      return !job.ranks()[rank].exited();
    };
    open.has_exit = !std::ranges::all_of(open.culprits, stays);
    if (open.has_exit) {
      std::erase_if(open.culprits, stays);
      open.unsure = false;
    }
    for (const uint32_t rank : open.waiters)
      open.longest = std::max(open.longest, job.ranks()[rank].idle_for);
  }
  return calls;
}

Diagnosis::Side SideOf(const JobCalls& job, const OpenCall& open) {
  if (open.group != nullptr)
    return job.SideOf(open.waiters, *open.group, *open.call);
  Diagnosis::Side side;
  *side.mutable_ranks() = job.WithHosts(open.waiters);
  const bool sends = job.ranks()[open.waiters[0]].report->transfer().sends();
  side.set_operation(sends ? "send" : "receive");
  return side;
}

void AddOtherWaiters(const JobCalls& job, const OpenCall& open,
                     Diagnosis& diagnosis) {
  const absl::flat_hash_set<uint32_t> named(open.waiters.begin(),
                                            open.waiters.end());
  std::vector<uint32_t> others;
  for (uint32_t rank = 0; rank < job.ranks().size(); ++rank) {
    if (job.ranks()[rank].waits && !named.contains(rank))
      others.push_back(rank);
  }
  if (!others.empty())
    *diagnosis.mutable_also_waiting() = ToRankList(std::move(others));
}

bool IsHang(const JobCalls& job, const OpenCall& open, absl::Duration timeout) {
  // One that shows life may be what the others wait for, in a way that we do
  // not see.
  return open.longest >= timeout && !open.unsure &&
         std::ranges::all_of(open.culprits, [&](uint32_t rank) {
           return job.ranks()[rank].silent || job.ranks()[rank].exited();
         });
}

Diagnosis Absent(const JobCalls& job, const OpenCall& open) {
  Diagnosis diagnosis;
  diagnosis.set_kind(Diagnosis::ABSENT);
  *diagnosis.mutable_culprits() = job.WithHosts(open.culprits);
  diagnosis.set_culprits_exited(open.has_exit);
  *diagnosis.add_sides() = SideOf(job, open);
  diagnosis.set_waited_us(absl::ToInt64Microseconds(open.longest));
  AddOtherWaiters(job, open, diagnosis);
  return diagnosis;
}

// If two calls wait for each other, drops those that are in no such pair: they
// are only held up by one.
void KeepMutualCalls(std::vector<OpenCall>& calls) {
  absl::flat_hash_map<uint32_t, size_t> call_of;
  for (size_t i = 0; i < calls.size(); ++i) {
    for (const uint32_t rank : calls[i].waiters) call_of[rank] = i;
  }
  absl::flat_hash_set<std::pair<size_t, size_t>> waits_for;
  for (size_t i = 0; i < calls.size(); ++i) {
    for (const uint32_t rank : calls[i].absent) {
      if (call_of.contains(rank)) waits_for.emplace(i, call_of.at(rank));
    }
  }
  std::set<size_t> mutual;
  for (const auto& [from, to] : waits_for) {
    if (from != to && waits_for.contains({to, from})) mutual.insert(from);
  }
  if (mutual.empty()) return;
  std::vector<OpenCall> kept;
  for (const size_t i : mutual) {
    OpenCall& open = kept.emplace_back(std::move(calls[i]));
    std::erase_if(open.absent, [&](uint32_t rank) {
      return !call_of.contains(rank) || !mutual.contains(call_of.at(rank));
    });
  }
  calls = std::move(kept);
}

// Ranks that nobody waits for are only caught up in it. Of the rest, those in
// the call with most of them are taken to be right.
Diagnosis Deadlock(const JobCalls& job, std::vector<OpenCall>& calls) {
  KeepMutualCalls(calls);
  absl::flat_hash_set<uint32_t> awaited;
  // Each pass takes one link off every chain that leads to the cycle.
  for (size_t pass = 0, before = 0; pass < kMaxPasses && before != calls.size();
       ++pass) {
    before = calls.size();
    awaited.clear();
    for (const OpenCall& open : calls)
      awaited.insert(open.absent.begin(), open.absent.end());
    for (OpenCall& open : calls)
      std::erase_if(open.waiters,
                    [&](uint32_t rank) { return !awaited.contains(rank); });
    std::erase_if(calls,
                  [](const OpenCall& open) { return open.waiters.empty(); });
  }
  if (calls.size() < 2) return {};
  std::ranges::stable_sort(
      calls, {}, [](const OpenCall& open) { return open.waiters.size(); });
  const std::vector<uint32_t>& most = calls.back().waiters;
  if (most.size() > calls.end()[-2].waiters.size() &&
      most.size() < awaited.size()) {
    for (const uint32_t rank : most) awaited.erase(rank);
  }
  Diagnosis diagnosis;
  diagnosis.set_kind(Diagnosis::DEADLOCK);
  *diagnosis.mutable_culprits() =
      job.WithHosts({awaited.begin(), awaited.end()});
  for (size_t i = 0; i < calls.size(); ++i) {
    if (i + 1 < kMaxSides || i + 1 == calls.size())
      *diagnosis.add_sides() = SideOf(job, calls[i]);
  }
  return diagnosis;
}

// Every rank that is waited for waits itself.
Diagnosis WithoutCulprit(const JobCalls& job, std::vector<OpenCall>& calls) {
  if (std::ranges::any_of(calls, &OpenCall::unsure)) return {};
  Diagnosis diagnosis;
  if (const auto complete = std::ranges::find_if(
          calls, [](const OpenCall& open) { return open.absent.empty(); });
      complete != calls.end()) {
    diagnosis.set_kind(Diagnosis::UNFINISHED);
    *diagnosis.add_sides() = SideOf(job, *complete);
    AddOtherWaiters(job, *complete, diagnosis);
  } else {
    diagnosis = Deadlock(job, calls);
  }
  // Until the last of them came, they were only waiting for that one.
  absl::Duration shortest = absl::InfiniteDuration();
  for (const JobCalls::Rank& rank : job.ranks()) {
    if (rank.waits) shortest = std::min(shortest, rank.idle_for);
  }
  diagnosis.set_waited_us(absl::ToInt64Microseconds(shortest));
  return diagnosis;
}

}  // namespace

Wait FindWait(const JobCalls& job, absl::Duration hang_timeout) {
  // No rank's life can end these.
  const auto by_time = [&](Wait wait) {
    wait.is_hang =
        wait.diagnosis.kind() != Diagnosis::NONE &&
        absl::Microseconds(wait.diagnosis.waited_us()) >= hang_timeout;
    return wait;
  };
  Wait mismatch = FindMismatch(job, /*any_ended=*/false);
  if (mismatch.diagnosis.kind() != Diagnosis::NONE)
    return by_time(std::move(mismatch));

  std::vector<OpenCall> calls = OpenCalls(job);
  if (calls.empty()) return {};
  const OpenCall* worst = nullptr;
  std::tuple<bool, bool, absl::Duration> worst_weight;
  for (const OpenCall& open : calls) {
    if (open.culprits.empty() || open.unsure) continue;
    const std::tuple weight(IsHang(job, open, hang_timeout), open.has_exit,
                            open.longest);
    if (worst != nullptr && weight <= worst_weight) continue;
    worst = &open;
    worst_weight = weight;
  }
  if (worst != nullptr) return {Absent(job, *worst), std::get<0>(worst_weight)};
  return by_time({WithoutCulprit(job, calls)});
}

}  // namespace muster
