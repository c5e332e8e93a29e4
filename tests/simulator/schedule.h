// The simulation's time and chance. A seed decides everything.
#ifndef TESTS_SIMULATOR_SCHEDULE_H_
#define TESTS_SIMULATOR_SCHEDULE_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <ostream>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"

namespace muster::simulator {

using Micros = int64_t;
inline constexpr Micros kMillisecond = 1000;
inline constexpr Micros kSecond = 1000 * kMillisecond;

class Schedule {
 public:
  Schedule(uint64_t seed, std::ostream* trace) : random_(seed), trace_(trace) {}

  Micros now() const { return now_; }

  void After(Micros delay, std::function<void()> action) {
    events_.push_back({now_ + delay, ++count_, std::move(action)});
    std::ranges::push_heap(events_, Later);
  }

  // Returns whether `done` came true within `limit`.
  bool RunUntil(const std::function<bool()>& done, Micros limit) {
    const Micros end = now_ + limit;
    while (!done()) {
      if (events_.empty() || events_.front().at > end) {
        now_ = end;
        return false;
      }
      std::ranges::pop_heap(events_, Later);
      const Event event = std::move(events_.back());
      events_.pop_back();
      now_ = event.at;
      event.action();
    }
    return true;
  }

  uint64_t events() const { return count_; }

  // The standard distributions differ between libraries; these do not.
  uint64_t Bits() { return random_(); }
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(Bits() % (high - low + 1));
  }
  bool Percent(int chance) { return Between(0, 99) < chance; }

  // `text` is called only if somebody is reading.
  template <typename Text>
  void Trace(const std::string& who, const Text& text) {
    if (trace_ == nullptr) return;
    *trace_ << absl::StrFormat(
                   "%10.6f %s: ", static_cast<double>(now_) / kSecond, who)
            << text() << "\n";
  }

 private:
  struct Event {
    Micros at;
    uint64_t number;
    std::function<void()> action;
  };

  static bool Later(const Event& a, const Event& b) {
    return std::pair(a.at, a.number) > std::pair(b.at, b.number);
  }

  std::mt19937_64 random_;
  std::ostream* trace_;
  std::vector<Event> events_;
  Micros now_ = 0;
  uint64_t count_ = 0;
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_SCHEDULE_H_
