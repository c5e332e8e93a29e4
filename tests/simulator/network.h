// Streams as TCP gives them: in order, late at times, held up by a partition
// until it heals, and lost only with a reset. Messages may also come twice.
#ifndef TESTS_SIMULATOR_NETWORK_H_
#define TESTS_SIMULATOR_NETWORK_H_

#include <deque>
#include <functional>
#include <set>
#include <utility>

#include "tests/simulator/schedule.h"

namespace muster::simulator {

// One direction of a stream. What it carries is the act of delivery.
struct Pipe {
  int from = 0;
  int to = 0;
  std::deque<std::function<void()>> in_transit;
  bool moving = false;
  bool broken = false;
};

class Network {
 public:
  explicit Network(Schedule& schedule) : schedule_(schedule) {}

  Pipe& NewPipe(int from, int to) {
    return pipes_.emplace_back(Pipe{.from = from, .to = to});
  }

  void Send(Pipe& pipe, std::function<void()> deliver) {
    if (pipe.broken) return;
    if (pipe.from != pipe.to && schedule_.Percent(repeat_percent_)) {
      pipe.in_transit.push_back(deliver);
    }
    pipe.in_transit.push_back(std::move(deliver));
    Move(pipe);
  }

  static void Break(Pipe& pipe) {
    pipe.broken = true;
    pipe.in_transit.clear();
  }

  bool Reaches(int from, int to) const { return !cuts_.contains({from, to}); }
  bool whole() const { return cuts_.empty(); }

  void Cut(int from, int to) {
    if (from != to) cuts_.insert({from, to});
  }
  void Heal() {
    cuts_.clear();
    for (Pipe& pipe : pipes_) Move(pipe);
  }

  void SetWeather(Micros longest_delay, int repeat_percent) {
    longest_delay_ = longest_delay;
    repeat_percent_ = repeat_percent;
  }

  Micros Delay() {
    const bool late = longest_delay_ > kUsualDelay && schedule_.Percent(20);
    return schedule_.Between(20, late ? longest_delay_ : kUsualDelay);
  }

 private:
  static constexpr Micros kUsualDelay = 2 * kMillisecond;

  void Move(Pipe& pipe) {
    if (pipe.in_transit.empty() || std::exchange(pipe.moving, true)) return;
    schedule_.After(pipe.from == pipe.to ? 10 : Delay(), [this, &pipe] {
      // What was sent together arrives together.
      for (size_t left = pipe.in_transit.size();
           left > 0 && !pipe.broken && Reaches(pipe.from, pipe.to); --left) {
        const std::function<void()> deliver =
            std::move(pipe.in_transit.front());
        pipe.in_transit.pop_front();
        deliver();
      }
      pipe.moving = false;
      if (Reaches(pipe.from, pipe.to)) Move(pipe);
    });
  }

  Schedule& schedule_;
  std::deque<Pipe> pipes_;
  std::set<std::pair<int, int>> cuts_;
  Micros longest_delay_ = 0;
  int repeat_percent_ = 0;
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_NETWORK_H_
