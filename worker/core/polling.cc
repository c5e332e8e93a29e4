#include "worker/core/polling.h"

#include <algorithm>
#include <thread>

#include "absl/strings/str_format.h"

namespace muster::worker {

Clock::duration PauseSince(Clock::time_point start) {
  const Clock::duration waited = Clock::now() - start;
  if (waited < Milliseconds(1)) return {};
  return std::min<Clock::duration>(waited / 64, Milliseconds(1));
}

void Pause(Clock::time_point start) {
  const Clock::duration pause = PauseSince(start);
  if (pause == Clock::duration()) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(pause);
  }
}

absl::Status StillQueued(const Deadline& deadline) {
  return absl::DeadlineExceededError(absl::StrFormat(
      "After %s, the call was still waiting for an earlier one. Wait for "
      "that one to learn why.",
      deadline.ToString()));
}

absl::Status AwaitTurn(const Call& call, absl::FunctionRef<bool()> done) {
  for (const Clock::time_point start = Clock::now(); !done(); Pause(start)) {
    call.PollEarlier();
    if (absl::Status cause = call.failure.status(); !cause.ok()) return cause;
    if (call.deadline.Passed()) return StillQueued(call.deadline);
  }
  return absl::OkStatus();
}

absl::Status AwaitEarlier(const Call& call) {
  return AwaitTurn(call, [&] { return !call.PollEarlier(); });
}

}  // namespace muster::worker
