// Locks, run-once and barriers.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/core/kv/key_service.h"
#include "launcher/core/kv/requests.h"

namespace muster {

using proto::StoreReply;
using proto::StoreRequest;

// Listing the absent ranks takes a pass over the job. Above this size, ranks
// that time out at a barrier together all get the list made for the first.
constexpr uint32_t kLargeWorld = 1024;

void KeyService::Claim(Call& call) {
  const Key key = KeyOf(call.request);
  const bool refused = key.space == Key::Space::kOnce
                           ? table_.Find(key) != nullptr
                           : queues_.contains(key) && !call.request.wait();
  if (refused) return Answer(call, YesOrNo(false));
  std::deque<Call*>& queue = queues_[key];
  queue.push_back(&call);
  if (queue.size() == 1) Answer(call, YesOrNo(true));
}

absl::StatusOr<StoreReply> KeyService::Release(const Call& call) {
  const Key key = KeyOf(call.request);
  const auto queue = queues_.find(key);
  Call* holder = queue == queues_.end() ? nullptr : queue->second.front();
  if (holder == nullptr || holder->node != call.node ||
      holder->id != call.request.call()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "This process does not hold the %s; %s does.", Subject(call.request),
        holder == nullptr ? "nobody" : Holder(key)));
  }
  absl::Status marked;
  if (key.space == Key::Space::kOnce && call.request.succeeded()) {
    marked = Write(call.request, Value::Of("")).status();
    if (marked.ok()) {
      std::deque<Call*>& calls = queue->second;
      for (; calls.size() > 1; calls.pop_back())
        Answer(*calls.back(), YesOrNo(false));
    }
  }
  Unsave(*holder);
  LeaveQueue(*holder);
  RETURN_IF_ERROR(marked);
  return YesOrNo(true);
}

void KeyService::LeaveQueue(Call& call) {
  const auto queue = queues_.find(KeyOf(call.request));
  if (queue == queues_.end()) return;
  std::deque<Call*>& calls = queue->second;
  if (calls.front() != &call) {
    if (!call.answer) std::erase(calls, &call);
    return;
  }
  calls.pop_front();
  if (calls.empty()) {
    queues_.erase(queue);
  } else {
    Answer(*calls.front(), YesOrNo(true));
  }
}

std::string KeyService::Holder(const Key& key) const {
  const Call& holder = *queues_.at(key).front();
  return absl::StrFormat("%s (pid %d)", name_ranks_([&](uint32_t rank) {
                           return rank == holder.rank;
                         }),
                         holder.pid);
}

void KeyService::Arrive(Call& call) {
  const std::string& name = call.request.name();
  const uint32_t needed =
      call.request.ranks() == 0 ? world_size_ : call.request.ranks();
  if (needed > world_size_) {
    return Answer(call, absl::InvalidArgumentError(absl::StrFormat(
                            "The barrier '%s' cannot wait for %d ranks: the "
                            "job has %d.",
                            name, needed, world_size_)));
  }
  Barrier& barrier =
      barriers_.try_emplace(name, Barrier{.needed = needed}).first->second;
  if (barrier.needed != needed) {
    return Answer(call, absl::InvalidArgumentError(absl::StrFormat(
                            "The barrier '%s' is waiting for %d ranks, not %d. "
                            "All must give the same number.",
                            name, barrier.needed, needed)));
  }
  if (!barrier.waiting.contains(call.rank)) ++barrier.ranks_waiting;
  barrier.waiting.emplace(call.rank, &call);
  barrier.gave_up.erase(call.rank);
  barrier.absentees.clear();
  if (barrier.ranks_waiting == needed) return EndBarrier(name, YesOrNo(true));
  FailIfDeserted(name);
}

void KeyService::LeaveBarrier(Call& call) {
  Barrier& barrier = barriers_.at(call.request.name());
  auto entry = barrier.waiting.lower_bound(call.rank);
  while (entry->second != &call) ++entry;
  barrier.waiting.erase(entry);
  if (barrier.waiting.contains(call.rank)) return;
  barrier.gave_up.insert(call.rank);
  if (--barrier.ranks_waiting == 0) {
    barriers_.erase(call.request.name());
  } else {
    FailIfDeserted(call.request.name());
  }
}

void KeyService::OnRankGone(uint32_t rank) {
  if (rank >= world_size_ || !gone_.insert(rank).second) return;
  for (auto next = barriers_.begin(); next != barriers_.end();) {
    FailIfDeserted((next++)->first);
  }
}

void KeyService::FailIfDeserted(const std::string& name) {
  const Barrier& barrier = barriers_.at(name);
  const size_t dispensable = world_size_ - barrier.needed;
  const auto deserted = [&](uint32_t rank) {
    return gone_.contains(rank) && !barrier.waiting.contains(rank);
  };
  if (gone_.size() <= dispensable ||
      std::cmp_less_equal(std::ranges::count_if(gone_, deserted),
                          dispensable)) {
    return;
  }
  EndBarrier(name, absl::AbortedError(absl::StrFormat(
                       "The barrier '%s' needs %d ranks, but %s ended without "
                       "passing it.",
                       name, barrier.needed, name_ranks_(deserted))));
}

void KeyService::EndBarrier(const std::string& name,
                            const absl::StatusOr<StoreReply>& reply) {
  const auto ended = barriers_.extract(name);
  for (const auto& [rank, call] : ended.mapped().waiting) Answer(*call, reply);
}

const std::string& KeyService::Absentees(const std::string& name) {
  Barrier& barrier = barriers_.at(name);
  std::string& text = barrier.absentees;
  if (!text.empty() && world_size_ > kLargeWorld) return text;
  text = absl::StrFormat("%d of %d ranks are at the barrier '%s'.",
                         barrier.ranks_waiting, barrier.needed, name);
  const auto gave_up = [&](uint32_t rank) {
    return barrier.gave_up.contains(rank);
  };
  if (barrier.ranks_waiting + barrier.gave_up.size() < world_size_) {
    absl::StrAppend(&text, " Absent: ", name_ranks_([&](uint32_t rank) {
      return !barrier.waiting.contains(rank) && !gave_up(rank);
    }),
                    ".");
  }
  if (!barrier.gave_up.empty()) {
    absl::StrAppend(&text, " Came and gave up: ", name_ranks_(gave_up), ".");
  }
  return text;
}

}  // namespace muster
