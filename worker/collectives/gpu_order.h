#ifndef WORKER_COLLECTIVES_GPU_ORDER_H_
#define WORKER_COLLECTIVES_GPU_ORDER_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "worker/core/backend.h"
#include "worker/core/work.h"

namespace muster::worker {

// Which of a process's earlier calls on the GPU a call must come after.
//
// Each group has a stream. NCCL wants collectives in one order across all of
// them, so a collective comes after everything, and everything after it. Sends
// and receives pass each other, unless one writes what the other uses.
class GpuOrder {
 public:
  struct TransferBuffer {
    ConstBytes bytes;
    bool is_written = false;
  };
  using Works = std::vector<std::shared_ptr<Work>>;

  // Hold the lock from Add until the work is queued. Otherwise the queues might
  // get their works in different orders, and deadlock.
  std::unique_lock<std::mutex> Lock() { return std::unique_lock(mutex_); }

  // Registers a call. Returns, for each other group, the latest call that it
  // must come after. `transfer` is unset for a collective.
  Works Add(std::shared_ptr<Work> work, uint64_t group_id,
            std::optional<TransferBuffer> transfer);

  // Cancels the other groups' calls up to call `number`. A later call's stream
  // may be waiting for any of them, through the caller's stream. Takes the
  // lock.
  void CancelUpTo(uint64_t number, uint64_t group_id,
                  const absl::Status& cause);
  // The number of the latest call. Requires the lock.
  uint64_t last_number() const { return last_number_; }

 private:
  struct Entry {
    bool MustPrecede(const Entry& later) const;

    std::shared_ptr<Work> work;
    std::optional<TransferBuffer> transfer;
    uint64_t number = 0;
  };

  std::mutex mutex_;
  uint64_t last_number_ = 0;
  std::map<uint64_t, std::deque<Entry>> unfinished_;  // by group
};

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_GPU_ORDER_H_
