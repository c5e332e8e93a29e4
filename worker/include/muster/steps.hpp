// muster/steps.h for C++. Include muster/muster.hpp.
#ifndef MUSTER_STEPS_HPP_
#define MUSTER_STEPS_HPP_

#include <chrono>
#include <cstdint>
#include <iterator>
#include <memory>
#include <string>
#include <vector>

#include "muster/buffers.hpp"
#include "muster/core.hpp"
#include "muster/muster.h"

namespace muster {

// See muster_state.
struct State {
  std::string name;
  Buffer buffer;
  bool shared = false;
};

// See muster_steps_options.
struct StepsOptions {
  std::string folder;
  std::int64_t every = 0;
  std::chrono::milliseconds checkpoint_interval = {};
  std::int64_t keep = 0;
  std::chrono::milliseconds timeout = {};
};

// Restores the state when it is made, and is then the range of the steps left.
//
//   for (const int64_t step : muster::Steps(10'000, {{"weights", weights}},
//                                           {.folder = "checkpoints"})) {
class Steps {
 public:
  class Iterator {
   public:
    using value_type = std::int64_t;
    using difference_type = std::int64_t;

    explicit Iterator(muster_steps* steps) : steps_(steps) { ++*this; }

    std::int64_t operator*() const { return step_; }
    Iterator& operator++() {
      internal::Check(muster_steps_next(steps_, &step_));
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return step_ < 0; }

   private:
    muster_steps* steps_;
    std::int64_t step_ = -1;
  };

  Steps(std::int64_t total, const std::vector<State>& state,
        const StepsOptions& options) {
    std::vector<muster_state> buffers;
    buffers.reserve(state.size());
    for (const State& one : state)
      buffers.push_back({one.name.c_str(), *one.buffer.get(), one.shared});
    const muster_steps_options plain = {
        sizeof plain,  options.folder.c_str(),
        options.every, options.checkpoint_interval.count(),
        options.keep,  options.timeout.count()};
    muster_steps* steps = nullptr;
    internal::Check(muster_steps_begin(total, buffers.data(), buffers.size(),
                                       &plain, &steps));
    steps_.reset(steps);
  }

  Iterator begin() { return Iterator(steps_.get()); }
  std::default_sentinel_t end() const { return {}; }

 private:
  std::unique_ptr<muster_steps, void (*)(muster_steps*)> steps_{
      nullptr, muster_steps_free};
};

}  // namespace muster

#endif  // MUSTER_STEPS_HPP_
