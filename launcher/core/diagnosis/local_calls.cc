#include "launcher/core/diagnosis/local_calls.h"

#include <algorithm>
#include <utility>

#include "common/rank_set.h"
#include "launcher/core/job_rules.h"

namespace muster {
namespace {

using proto::CallSummary;

constexpr absl::Duration kIdleAfter = absl::Seconds(1);
constexpr absl::Duration kLeastInterval = absl::Milliseconds(250);
constexpr absl::Duration kIntervalPerNode = absl::Milliseconds(1);
constexpr absl::Duration kLeastPeriod = absl::Seconds(3);
constexpr absl::Duration kLeastBlock = absl::Milliseconds(300);

constexpr size_t kOpenCalls = 8;
constexpr size_t kEndedCalls = 4;
// After a failure, a rank may have run on through several calls that failed.
constexpr size_t kEndedCallsAtFailure = 16;

uint32_t Intern(const CallSummary::Group& group, CallSummary& summary) {
  const auto known = std::ranges::find(summary.groups(), group.name(),
                                       &CallSummary::Group::name);
  const auto index = known - summary.groups().begin();
  if (index == summary.groups_size()) *summary.add_groups() = group;
  return index;
}

// A rank may go on working while an asynchronous call is open.
absl::Duration TimeIdle(const CallSample& sample) {
  return sample.source == CallSample::Source::kProbe && !sample.in_framework
             ? sample.blocked
             : sample.still;
}

bool IsInCall(const CallSample& sample) {
  if (TimeIdle(sample) < kIdleAfter) return false;
  return sample.transfer ||
         !std::ranges::all_of(sample.calls, &CallSummary::Call::ended);
}

}  // namespace

LocalCalls::LocalCalls(const proto::Start& start, uint32_t workers)
    : first_rank_(start.first_rank()),
      world_size_(start.world_size()),
      interval_(std::max(kLeastInterval, kIntervalPerNode * start.nodes())),
      workers_(workers,
               {.meter = WaitMeter(std::max(kLeastPeriod, 3 * interval_))}) {}

void LocalCalls::OnSample(uint32_t local_rank, CallSample sample,
                          absl::Time now) {
  Worker& worker = workers_.at(local_rank);
  // RAS is asked no more once a worker reports by itself.
  if (sample.source != CallSample::Source::kRas && !sample.groups.empty())
    worker.records.erase(CallSample::Source::kRas);
  Record& record = worker.records[sample.source];
  if (TimeIdle(sample) < TimeIdle(record.sample)) worker.idle_for.reset();
  record = {std::move(sample), now};
  // Of two sources, the first that knows a group is measured.
  const auto measured = std::ranges::find_if(
      worker.records,
      [](const auto& entry) { return !entry.second.sample.groups.empty(); });
  if (measured != worker.records.end() && &measured->second == &record)
    worker.meter.Add(record.sample, now);
  due_at_ = now;
}

void LocalCalls::OnExit(uint32_t local_rank, const proto::Failure& failure) {
  Worker& worker = workers_.at(local_rank);
  worker.exit_status = ExitStatus(failure);
  worker.complained = failure.blames_peer();
  if (!worker.records.empty()) due_at_ = absl::InfinitePast();
}

void LocalCalls::OnSignalled(uint32_t local_rank) {
  Worker& worker = workers_.at(local_rank);
  if (!worker.when_signalled) worker.when_signalled = worker.records;
}

LocalCalls::Rank::State LocalCalls::StateOf(const Worker& worker,
                                            absl::Time now) const {
  if (worker.exit_status) return Rank::EXITED;
  Rank::State state = Rank::BUSY;
  for (const auto& [source, record] : worker.records) {
    if (now >= record.at + record.sample.lifetime) continue;
    if (record.sample.still < kIdleAfter) return Rank::BUSY;
    if (state != Rank::UNSURE)
      state = record.sample.exact ? Rank::IDLE : Rank::UNSURE;
  }
  return state;
}

void LocalCalls::AddRecords(const Records& records, size_t ended_calls,
                            const WaitMeter& meter, Rank& rank,
                            CallSummary& summary) {
  for (const auto& [source, record] : records) {
    const CallSample& sample = record.sample;
    const bool detailed = sample.exact && (rank.state() == Rank::IDLE ||
                                           rank.state() == Rank::EXITED);
    for (const CallSample::Group& group : sample.groups) {
      CallSummary::Position& position = *rank.add_positions();
      position.set_group(Intern(group.identity, summary));
      position.set_busy(meter.IsBusy(group.identity.name()));
      if (detailed) position.set_begun(group.begun);
    }
    if (!detailed) continue;
    if (sample.transfer) *rank.mutable_transfer() = *sample.transfer;
    size_t open = 0;
    size_t later_ended =
        std::ranges::count_if(sample.calls, &CallSummary::Call::ended);
    for (const CallSummary::Call& call : sample.calls) {
      if (call.ended() ? later_ended-- > ended_calls : ++open > kOpenCalls)
        continue;
      CallSummary::Call& copy = *rank.add_calls() = call;
      copy.set_group(Intern(sample.groups.at(call.group()).identity, summary));
    }
  }
}

std::optional<CallSummary> LocalCalls::Summarize(absl::Time now, Alarm& alarm) {
  if (!alarm.Reached(std::max(due_at_, next_summary_), now))
    return std::nullopt;
  next_summary_ = now + interval_;
  due_at_ = absl::InfiniteFuture();

  CallSummary summary;
  for (uint32_t local_rank = 0; local_rank < workers_.size(); ++local_rank) {
    Worker& worker = workers_[local_rank];
    if (worker.records.empty()) continue;
    Rank& rank = *summary.add_ranks();
    rank.set_rank(first_rank_ + local_rank);
    rank.set_state(StateOf(worker, now));
    AddRecords(worker.records, kEndedCalls, worker.meter, rank, summary);
    if (!Waits(local_rank, now)) {
      rank.clear_transfer();
      for (CallSummary::Call& call : *rank.mutable_calls())
        call.set_ended(true);
    }
    if (worker.meter.share() && !worker.exit_status)
      *rank.mutable_wait_share() = *worker.meter.share();
    if (rank.state() != Rank::IDLE) {
      worker.idle_for.reset();
    } else {
      if (!worker.idle_for) {
        ++worker.pause;
        worker.idle_for = now - LastProgress(local_rank);
        for (const auto& [source, record] : worker.records) {
          if (!record.sample.calls.empty())
            worker.idle_for =
                std::min(*worker.idle_for, TimeIdle(record.sample));
        }
      }
      rank.set_pause(worker.pause);
      rank.set_idle_ms(absl::ToInt64Milliseconds(*worker.idle_for));
    }
    if (rank.state() == Rank::IDLE || rank.state() == Rank::UNSURE) {
      for (const auto& [source, record] : worker.records) {
        const absl::Time stale_at = record.at + record.sample.lifetime;
        if (stale_at > now) due_at_ = std::min(due_at_, stale_at);
      }
    }
  }
  alarm.Set(std::max(due_at_, next_summary_));
  return summary;
}

CallSummary LocalCalls::LastCalls() const {
  CallSummary summary;
  for (uint32_t local_rank = 0; local_rank < workers_.size(); ++local_rank) {
    const Worker& worker = workers_[local_rank];
    const Records& records =
        worker.when_signalled ? *worker.when_signalled : worker.records;
    if (records.empty()) continue;
    const bool exact = std::ranges::all_of(
        records, [](const auto& entry) { return entry.second.sample.exact; });
    const bool succeeded = !worker.when_signalled && worker.exit_status == 0;
    Rank& rank = *summary.add_ranks();
    rank.set_rank(first_rank_ + local_rank);
    rank.set_state(succeeded               ? Rank::EXITED
                   : exact                 ? Rank::IDLE
                   : worker.when_signalled ? Rank::BUSY
                                           : Rank::UNSURE);
    AddRecords(records, succeeded ? kEndedCalls : kEndedCallsAtFailure,
               worker.meter, rank, summary);
    absl::Duration idle = absl::InfiniteDuration();
    for (const auto& [source, record] : records)
      idle = std::min(idle, record.sample.still);
    rank.set_idle_ms(absl::ToInt64Milliseconds(idle));
    // A call that fails counts as ended, but the rank was waiting in it.
    if (worker.complained && !rank.has_transfer() && rank.calls_size() > 0)
      rank.mutable_calls()->rbegin()->set_ended(false);
  }
  return summary;
}

bool LocalCalls::AllAnswered(absl::Time since) const {
  return std::ranges::all_of(workers_, [&](const Worker& worker) {
    return worker.exit_status ||
           std::ranges::all_of(worker.records, [&](const auto& entry) {
             const auto& [sample, at] = entry.second;
             return sample.source == CallSample::Source::kRas ||
                    sample.lifetime == absl::InfiniteDuration() ||
                    at + sample.lifetime < since ||
                    (sample.exact && at >= since);
           });
  });
}

bool LocalCalls::HasReported(uint32_t local_rank) const {
  return std::ranges::any_of(
      workers_[local_rank].records,
      [](const auto& entry) { return !entry.second.sample.groups.empty(); });
}

absl::Time LocalCalls::LastProgress(uint32_t local_rank) const {
  absl::Time last = absl::InfinitePast();
  for (const auto& [source, record] : workers_[local_rank].records)
    last = std::max(last, record.at - record.sample.still);
  return last;
}

bool LocalCalls::Waits(uint32_t local_rank, absl::Time now) const {
  const Worker& worker = workers_[local_rank];
  const Rank::State state = StateOf(worker, now);
  return state == Rank::UNSURE ||
         (state == Rank::IDLE &&
          std::ranges::any_of(worker.records, [](const auto& entry) {
            return IsInCall(entry.second.sample);
          }));
}

bool LocalCalls::IsBlockedBy(uint32_t local_rank,
                             const std::vector<uint32_t>& gone,
                             absl::Time signalled_at) const {
  const Records& records = workers_[local_rank].records;
  const auto probe = records.find(CallSample::Source::kProbe);
  if (probe == records.end()) return false;
  const auto& [sample, at] = probe->second;
  // Python runs a handler on the main thread. If that has moved since the
  // signal, and is now outside the framework, it may be saving.
  if (!sample.exact || at < signalled_at + kLeastBlock ||
      sample.blocked < kLeastBlock ||
      (!sample.in_framework && at - sample.blocked > signalled_at)) {
    return false;
  }
  if (sample.transfer)
    return std::ranges::binary_search(gone, sample.transfer->peer());
  for (const CallSummary::Call& call : sample.calls) {
    if (call.ended()) continue;
    const auto members = RankSet::Decode(
        sample.groups.at(call.group()).identity.members(), world_size_);
    if (members && std::ranges::any_of(gone, [&](uint32_t rank) {
          return members->Contains(rank);
        })) {
      return true;
    }
  }
  return false;
}

}  // namespace muster
