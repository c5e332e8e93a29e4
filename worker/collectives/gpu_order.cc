#include "worker/collectives/gpu_order.h"

#include <algorithm>
#include <utility>

namespace muster::worker {

bool GpuOrder::Entry::MustPrecede(const Entry& later) const {
  if (!transfer || !later.transfer) return true;
  return (transfer->is_written || later.transfer->is_written) &&
         Overlap(transfer->bytes, later.transfer->bytes);
}

GpuOrder::Works GpuOrder::Add(std::shared_ptr<Work> work, uint64_t group_id,
                              std::optional<TransferBuffer> transfer) {
  Entry entry = {std::move(work), transfer, ++last_number_};
  Works earlier;
  for (auto each = unfinished_.begin(); each != unfinished_.end();) {
    auto& [other, entries] = *each;
    while (!entries.empty() && entries.front().work->placed() &&
           entries.front().work->Wait(Clock::time_point::min())) {
      entries.pop_front();
    }
    if (other != group_id) {
      const auto latest = std::find_if(
          entries.rbegin(), entries.rend(),
          [&](const Entry& before) { return before.MustPrecede(entry); });
      if (latest != entries.rend()) earlier.push_back(latest->work);
    }
    each = entries.empty() ? unfinished_.erase(each) : std::next(each);
  }
  unfinished_[group_id].push_back(std::move(entry));
  return earlier;
}

void GpuOrder::CancelUpTo(uint64_t number, uint64_t group_id,
                          const absl::Status& cause) {
  const std::lock_guard lock(mutex_);
  for (const auto& [other, entries] : unfinished_) {
    for (const Entry& entry : entries) {
      if (other != group_id && entry.number <= number)
        entry.work->Cancel(cause);
    }
  }
}

}  // namespace muster::worker
