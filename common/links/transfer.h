// What passes between MeasureLink and LinkServer. A connection carries one
// transfer:
//
//   client: Request    server: its MachineId    client: one byte, to begin
//   sender: the data   receiver: its Progress   sender: its Progress
//
// The data has a Progress at the start of each chunk, so a transfer that runs
// out of time still gives figures.
#ifndef COMMON_LINKS_TRANSFER_H_
#define COMMON_LINKS_TRANSFER_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/time/time.h"

namespace muster::links {

struct Request {
  uint64_t key = 0;
  uint64_t bytes = 0;
  uint32_t limit_ms = 0;
  uint32_t server_sends = 0;
};

// The same for all processes on one kernel, or 0 if it is not known.
uint64_t MachineId();

// On a clock that is never set.
absl::Duration Now();

// For poll: the milliseconds until `deadline`, rounded up.
int MillisecondsUntil(absl::Duration deadline);

// A non-blocking socket, and when to give up on it.
struct Channel {
  int fd = -1;
  absl::Duration deadline;
  int stop_fd = -1;  // becomes readable

  // Each returns how many bytes it moved, which is `size` unless it gave up.
  size_t Write(const void* data, size_t size) const;
  size_t Read(void* data, size_t size) const;
};

struct Transfer {
  size_t bytes = 0;  // that arrived
  absl::Duration time;
  absl::Duration cpu_wait;  // of both ends
  double resent = 0;
};

Transfer SendData(const Channel& channel, size_t bytes);
Transfer ReceiveData(const Channel& channel, size_t bytes);

// Nullopt if the kernel does not tell.
std::optional<absl::Duration> ShortestRoundTrip(int fd);

}  // namespace muster::links

#endif  // COMMON_LINKS_TRANSFER_H_
