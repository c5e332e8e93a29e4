#include "worker/call_log.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <iterator>

#include "absl/strings/str_cat.h"

namespace muster::worker {
namespace {

constexpr size_t kMostCalls = 32;
// Other members may still be in a group that this rank has freed.
constexpr size_t kFreedGroupsKept = 32;
// Python waits in slices, between which it has not stopped waiting.
constexpr Milliseconds kGapBetweenWaits(250);

std::string NameOf(uint64_t id, CallLog::Order order) {
  return absl::StrCat(absl::Hex(id), order == CallLog::Order::kGpu ? "/gpu"
                                     : order == CallLog::Order::kMeeting
                                         ? "/barrier"
                                         : "");
}

}  // namespace

void CallLog::Entry::NoteWait(Clock::time_point until) {
  const std::lock_guard lock(log_.mutex_);
  record_->awaited_until = std::max(record_->awaited_until, until);
}

void CallLog::Entry::Withdraw() {
  const std::lock_guard lock(log_.mutex_);
  for (auto later = std::next(record_); later != log_.records_.end(); ++later) {
    if (later->counter == record_->counter) --later->number;
  }
  record_->number = 0;
  --record_->counter->group.begun;
  record_->counter->group.changed = Clock::now();
}

std::shared_ptr<CallLog::Entry> CallLog::Begin(
    const std::shared_ptr<const GroupMembers>& members, Order order,
    const Collective& collective) {
  const std::lock_guard lock(mutex_);
  if (counters_.size() >= forget_at_) ForgetFreedGroups();
  const auto [found, is_new] = counters_.try_emplace({members->id(), order});
  Counter& counter = found->second;
  if (is_new) {
    counter = {{NameOf(members->id(), order), members->encoded()}, members};
  }
  auto entry = Add({.began = Clock::now(),
                    .counter = &counter,
                    .number = counter.group.begun + 1,
                    .collective = collective});
  ++counter.group.begun;
  ++counter.under_way;
  counter.group.changed = changed_;
  used_gpu_ |= collective.on_gpu;
  return entry;
}

std::shared_ptr<CallLog::Entry> CallLog::BeginTransfer(
    const GroupMembers& pair) {
  const bool sends = pair.own_position() == 0;
  const std::lock_guard lock(mutex_);
  return Add({.began = Clock::now(),
              .transfer = {sends, pair.ranks()[sends ? 1 : 0]}});
}

std::shared_ptr<CallLog::Entry> CallLog::Add(const Record& record) {
  // Both allocations come before any change, since either may throw.
  std::list<Record> added = {record};
  auto entry = std::make_shared<Entry>(*this, added.begin());
  records_.splice(records_.end(), added);
  changed_ = record.began;
  return entry;
}

void CallLog::End(std::list<Record>::iterator record) {
  const std::lock_guard lock(mutex_);
  changed_ = Clock::now();
  if (record->counter != nullptr) --record->counter->under_way;
  if (record->number != 0) {
    const std::chrono::duration<double> step = changed_ - last_end_;
    const Clock::duration spent = changed_ - std::max(record->began, last_end_);
    if (step.count() > 0) pace_.waited += spent / step;
    ++pace_.steps;
    last_end_ = changed_;
  }
  records_.erase(record);
}

void CallLog::ForgetFreedGroups() {
  std::vector<decltype(counters_)::iterator> freed;
  for (auto entry = counters_.begin(); entry != counters_.end(); ++entry) {
    const Counter& counter = entry->second;
    if (counter.members.expired() && counter.under_way == 0)
      freed.push_back(entry);
  }
  std::ranges::sort(freed, std::greater(), [](const auto& entry) {
    return entry->second.group.changed;
  });
  for (size_t i = kFreedGroupsKept; i < freed.size(); ++i)
    counters_.erase(freed[i]);
  forget_at_ = counters_.size() + kFreedGroupsKept;
}

CallLog::Summary CallLog::Summarize() const {
  const Clock::time_point recently = Clock::now() - kGapBetweenWaits;
  const std::lock_guard lock(mutex_);
  Summary summary = {.changed = changed_};
  for (const auto& [key, counter] : counters_)
    summary.groups.push_back(counter.group);
  bool has_one_peer = true;
  for (const Record& record : records_) {
    if (record.number != 0 && summary.calls.size() < kMostCalls) {
      summary.calls.push_back(
          {record.counter->group.name, record.number, record.collective});
    }
    if (record.counter != nullptr || record.awaited_until < recently) continue;
    if (!summary.awaited) summary.awaited = record.transfer;
    has_one_peer &= record.transfer.peer == summary.awaited->peer;
  }
  if (!has_one_peer) summary.awaited.reset();
  if (!used_gpu_) summary.pace = pace_;
  return summary;
}

}  // namespace muster::worker
