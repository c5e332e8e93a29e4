#ifndef LAUNCHER_CORE_DIAGNOSIS_WAIT_METER_H_
#define LAUNCHER_CORE_DIAGNOSIS_WAIT_METER_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "launcher/core/diagnosis/call_sample.h"
#include "proto/control.pb.h"

namespace muster {

// Tells how much of a usual step one rank waits for others. Each step weighs
// the same, so a long wait for an evaluation or a save counts as one of many.
class WaitMeter {
 public:
  // A period lasts at least so long, and for several steps.
  explicit WaitMeter(absl::Duration period) : period_(period) {}

  void Add(const CallSample& sample, absl::Time now);

  // Absent until there are enough periods. Small changes are left out.
  const std::optional<proto::CallSummary::WaitShare>& share() const {
    return share_;
  }
  // Whether the group was in use during the last whole period.
  bool IsBusy(const std::string& group) const;

 private:
  struct Mark {
    absl::Time at;
    uint64_t steps = 0;
    double waited = 0;
    std::map<std::string, uint64_t> begun;
  };

  absl::Duration period_;
  std::deque<Mark> marks_;  // between the periods
  std::optional<proto::CallSummary::WaitShare> share_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_DIAGNOSIS_WAIT_METER_H_
