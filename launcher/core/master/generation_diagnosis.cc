// What the ranks' calls tell of why a generation ended.
#include <algorithm>
#include <csignal>
#include <utility>

#include "launcher/core/diagnosis/diagnosis_text.h"
#include "launcher/core/master/generation.h"
#include "launcher/core/rank_list.h"

namespace muster {
namespace {

using proto::Diagnosis;
using proto::Verdict;

// Ranks that time out in a call leave it one by one, so the whole wait was last
// seen a little before the failure.
constexpr absl::Duration kWaitLifetime = absl::Seconds(15);
// Each addition is sent to all nodes.
constexpr int kMaxAdditionsToGone = 8;

bool HaveSameCulprits(const Diagnosis& a, const Diagnosis& b) {
  return a.culprits().SerializeAsString() == b.culprits().SerializeAsString();
}

}  // namespace

JobCalls Generation::Calls() const {
  JobCalls calls(members_.front().start.world_size());
  for (const Member& member : members_) {
    calls.AddNode(member.host, member.start.first_rank(), member.workers,
                  member.outcome.calls());
    for (const uint32_t rank : member.outcome.silent_ranks()) {
      if (rank - member.start.first_rank() < member.workers)
        calls.ranks()[rank].silent = true;
    }
  }
  return calls;
}

absl::Duration Generation::hang_timeout() const {
  int64_t longest = 0;
  for (const Member& member : members_)
    longest = std::max(longest, member.outcome.hang_timeout_us());
  return longest > 0 ? absl::Microseconds(longest) : absl::InfiniteDuration();
}

void Generation::NoteWait(const Diagnosis& wait, absl::Time now) {
  if (wait.waited_us() < long_wait_.waited_us() &&
      now < long_wait_seen_at_ + kWaitLifetime) {
    return;
  }
  long_wait_ = wait;
  long_wait_seen_at_ = now;
}

void Generation::ForgetOldWait(absl::Time now) {
  if (!stop_ && now >= long_wait_seen_at_ + kWaitLifetime) long_wait_.Clear();
}

void Generation::StopForHang(Diagnosis hang) {
  if (stop_) return;
  BeginStop(Verdict::HUNG, DiagnosisText(hang), SIGTERM);
  // An absent rank may yet come, when its handler has run.
  if (hang.kind() != Diagnosis::ABSENT || hang.culprits_exited()) {
    AddGoneRanks(RanksIn(hang.has_culprits() ? hang.culprits().ranks()
                                             : hang.sides(0).ranks().ranks()));
  }
  hang_ = std::move(hang);
}

void Generation::AddGoneRanks(std::vector<uint32_t> ranks) {
  if (!stop_ || ++additions_to_gone_ > kMaxAdditionsToGone) return;
  for (const uint32_t rank : RanksIn(stop_->gone_ranks()))
    ranks.push_back(rank);
  *stop_->mutable_gone_ranks() = ToRankList(std::move(ranks));
}

Diagnosis Generation::Diagnose(const Verdict& verdict) const {
  if (hang_) return *hang_;
  const bool hung = verdict.cause() == Verdict::HUNG;
  if (!hung && !MayBeEffect(verdict.first_failure())) return {};
  JobCalls calls = Calls();
  for (JobCalls::Rank& rank : calls.ranks()) {
    if (rank.waits) rank.idle_for = absl::Milliseconds(rank.report->idle_ms());
  }
  if (Diagnosis mismatch = FindMismatch(calls, /*any_ended=*/!hung).diagnosis;
      mismatch.kind() != Diagnosis::NONE) {
    return mismatch;
  }
  if (!hung && !verdict.first_failure().blames_peer()) return {};
  Diagnosis last = FindWait(calls, absl::InfiniteDuration()).diagnosis;
  if (long_wait_.kind() == Diagnosis::DEADLOCK ||
      (long_wait_.kind() == last.kind() &&
       HaveSameCulprits(long_wait_, last))) {
    return long_wait_;
  }
  // At any one moment, some rank is yet to come.
  const bool lasted =
      hung && absl::Microseconds(last.waited_us()) >= absl::Seconds(1);
  return lasted || last.culprits_exited() ? last : Diagnosis();
}

}  // namespace muster
