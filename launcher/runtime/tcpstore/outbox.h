#ifndef LAUNCHER_RUNTIME_TCPSTORE_OUTBOX_H_
#define LAUNCHER_RUNTIME_TCPSTORE_OUTBOX_H_

#include <sys/uio.h>

#include <cstddef>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "launcher/runtime/tcpstore/store_limits.h"

namespace muster {

// Shared between the key space and unsent replies, so a value that every rank
// reads is in memory once. Its bytes may grow, but never change.
struct StoredValue {
  explicit StoredValue(MemoryBudget& budget) : memory(budget) {}

  std::string bytes;
  Reservation memory;
};

// The replies that one connection has yet to send.
class Outbox {
 public:
  explicit Outbox(MemoryBudget& budget)
      : memory_(budget, Reservation::kTransitAllowance) {}

  template <typename Integer>
  void PutInteger(Integer value) {
    PutBytes({reinterpret_cast<const char*>(&value), sizeof(value)});
  }
  // Each puts the length, then the bytes.
  void PutString(std::string_view bytes);
  void PutValue(const std::shared_ptr<StoredValue>& value);

  // ResourceExhausted once a Put has found no room; later ones are ignored.
  const absl::Status& status() const { return status_; }

  size_t size() const { return size_; }

  // Points `slots` at the first unsent bytes, and returns how many it filled.
  // They are valid until the outbox or a value changes.
  size_t Peek(std::span<iovec> slots) const;

  // Drops the first `bytes`, at most size().
  void Consume(size_t bytes);

 private:
  // Bytes of its own, or the start of a value.
  struct Piece {
    std::string_view bytes() const;

    std::string own;
    std::shared_ptr<const StoredValue> value;
    size_t value_bytes = 0;
  };

  void PutBytes(std::string_view bytes);
  bool Reserve(size_t bytes);

  Reservation memory_;
  absl::Status status_;
  std::list<Piece> pieces_;
  size_t sent_of_first_ = 0;
  size_t size_ = 0;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_TCPSTORE_OUTBOX_H_
