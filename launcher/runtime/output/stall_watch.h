// After a stop signal, muster waits for a slow reader but not for one that has
// stopped. This tells the two apart.
#ifndef LAUNCHER_RUNTIME_OUTPUT_STALL_WATCH_H_
#define LAUNCHER_RUNTIME_OUTPUT_STALL_WATCH_H_

#include <cstdint>
#include <string_view>

#include "absl/time/time.h"

namespace muster {

class StallWatch {
 public:
  static constexpr absl::Duration kInterval = absl::Milliseconds(250);

  // Call it every kInterval while there is something to write to `fd`, which
  // has taken `written` bytes in all. True after 5 s in which the reader has
  // taken nothing. It counts calls, so time under Ctrl-Z does not count.
  bool Stalled(int fd, uint64_t written);

 private:
  uint64_t written_ = 0;
  int unread_ = 0;
  int idle_checks_ = 0;
};

// Leaves what fits of `text` for a reader that has stopped, without waiting.
// A full pipe is made larger for it.
void WriteLastWords(int fd, std::string_view text);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_OUTPUT_STALL_WATCH_H_
