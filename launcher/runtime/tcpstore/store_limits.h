// The store's limits, and the accounting of its memory.
#ifndef LAUNCHER_RUNTIME_TCPSTORE_STORE_LIMITS_H_
#define LAUNCHER_RUNTIME_TCPSTORE_STORE_LIMITS_H_

#include <cstddef>

#include "absl/status/status.h"

namespace muster {

// The defaults admit all that PyTorch's own server admits in a key or a value.
struct StoreLimits {
  size_t max_value_bytes = size_t{64} << 20;
  // Keys, values, queues, waits, unfinished requests and unsent replies.
  size_t max_total_bytes = size_t{1} << 30;
  size_t max_key_bytes = size_t{64} << 10;
  size_t max_request_keys = size_t{1} << 17;
  // A request for one key may exceed this.
  size_t max_request_bytes = size_t{256} << 20;
  // A connection with this much to send is not read until it has less.
  size_t max_unsent_bytes = size_t{1} << 20;

  // OutOfRange, with the remedy, for a value above max_value_bytes.
  absl::Status CheckValueSize(size_t bytes) const;
};

// Must outlive its reservations.
class MemoryBudget {
 public:
  explicit MemoryBudget(size_t limit) : limit_(limit) {}

  size_t used() const { return used_; }

 private:
  friend class Reservation;

  size_t limit_;
  size_t used_ = 0;
};

// A share of a budget, given back on destruction.
class Reservation {
 public:
  // A connection's requests and replies may take this much even from an
  // exhausted budget, so that the keys of a full store can still be read and
  // deleted.
  static constexpr size_t kTransitAllowance = size_t{16} << 10;

  explicit Reservation(MemoryBudget& budget, size_t allowance = 0)
      : budget_(budget), allowance_(allowance) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { Clear(); }

  // Returns ResourceExhausted, with the remedy, and changes nothing if the
  // budget has no room.
  absl::Status Grow(size_t bytes) {
    const bool fits = budget_.used_ <= budget_.limit_ &&
                      bytes <= budget_.limit_ - budget_.used_;
    if (!fits && bytes_ + bytes > allowance_) return Full();
    bytes_ += bytes;
    budget_.used_ += bytes;
    return absl::OkStatus();
  }

  void Shrink(size_t bytes) {
    bytes_ -= bytes;
    budget_.used_ -= bytes;
  }
  void Clear() { Shrink(bytes_); }

  size_t bytes() const { return bytes_; }

 private:
  absl::Status Full() const;

  MemoryBudget& budget_;
  size_t allowance_;
  size_t bytes_ = 0;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_TCPSTORE_STORE_LIMITS_H_
