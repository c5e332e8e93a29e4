#include "launcher/core/diagnosis/wait_meter.h"

#include <algorithm>
#include <cstdlib>

namespace muster {
namespace {

// A rank that is late by chance, in one step of two, is late in most steps of
// all these periods about once in a million periods.
constexpr uint64_t kStepsPerPeriod = 8;
constexpr size_t kPeriods = 4;
constexpr int kLeastChange = 8;

}  // namespace

void WaitMeter::Add(const CallSample& sample, absl::Time now) {
  // The probe changes what it counts as a step once an optimizer has stepped.
  if (!marks_.empty() && sample.steps < marks_.back().steps) marks_.clear();
  if (!marks_.empty() &&
      (now < marks_.back().at + period_ ||
       sample.steps < marks_.back().steps + kStepsPerPeriod)) {
    return;
  }
  Mark& mark = marks_.emplace_back(Mark{now, sample.steps, sample.waited});
  for (const CallSample::Group& group : sample.groups)
    mark.begun[group.identity.name()] = group.begun;
  if (marks_.size() > kPeriods + 1) marks_.pop_front();
  if (marks_.size() <= kPeriods) return;

  int low = 100;
  int high = 0;
  int sum = 0;
  for (size_t i = 0; i < kPeriods; ++i) {
    const double share =
        (marks_[i + 1].waited - marks_[i].waited) /
        static_cast<double>(marks_[i + 1].steps - marks_[i].steps);
    const int percent = static_cast<int>(100 * std::clamp(share, 0.0, 1.0));
    low = std::min(low, percent);
    high = std::max(high, percent);
    sum += percent;
  }
  const int mean = sum / static_cast<int>(kPeriods);
  const auto near = [](uint32_t told, int value) {
    return std::abs(static_cast<int>(told) - value) < kLeastChange;
  };
  if (share_ && near(share_->low(), low) && near(share_->mean(), mean) &&
      near(share_->high(), high)) {
    return;
  }
  share_.emplace().set_low(low);
  share_->set_mean(mean);
  share_->set_high(high);
}

bool WaitMeter::IsBusy(const std::string& group) const {
  if (!share_ || marks_.size() < 2) return false;
  const auto& latest = marks_.back().begun;
  const auto& earlier = marks_[marks_.size() - 2].begun;
  return latest.contains(group) && earlier.contains(group) &&
         latest.at(group) != earlier.at(group);
}

}  // namespace muster
