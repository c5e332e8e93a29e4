#ifndef LAUNCHER_BASE_EVENT_TICKER_H_
#define LAUNCHER_BASE_EVENT_TICKER_H_

#include <functional>
#include <utility>

#include "absl/time/time.h"
#include "launcher/base/event/loop.h"

namespace muster {

// Ticks a pure state machine once for each batch of events, and at its
// deadlines. Must live for as long as the loop runs.
class Ticker {
 public:
  // `tick` returns the time at which it wants to be called again.
  Ticker(Loop& loop, std::function<absl::Time(absl::Time now)> tick)
      : loop_(loop), tick_(std::move(tick)), timer_(loop, [this] { Soon(); }) {}

  void Soon() {
    if (std::exchange(posted_, true)) return;
    loop_.Post([this] {
      posted_ = false;
      At(tick_(MonotonicNow()));
    });
  }

  void At(absl::Time time) {
    time <= MonotonicNow() ? Soon() : timer_.StartAt(time);
  }

 private:
  Loop& loop_;
  std::function<absl::Time(absl::Time)> tick_;
  Timer timer_;
  bool posted_ = false;
};

}  // namespace muster

#endif  // LAUNCHER_BASE_EVENT_TICKER_H_
