#include "worker/check/device_survey.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "muster/muster.hpp"
#include "worker/check/arithmetic.h"
#include "worker/check/exchange.h"
#include "worker/check/own_node.h"

namespace muster::check {
namespace {

// A device counts as slow only when it has been measured this often.
constexpr int kTries = 3;

Message ToMessage(const DeviceFigures& d) {
  return {NodeRank(),
          d.name,
          d.model,
          d.problem,
          d.why_untested,
          d.correct,
          d.operations_per_second};
}

DeviceFigures ToFigures(const Message& m) {
  return {m[0], m[1], m[2], m[3], m[4], m[5], m[6]};
}

// The ranks whose only fault is their speed.
std::vector<size_t> SlowRanks(const Report& report) {
  std::vector<size_t> ranks = report.device_findings.bad;
  std::erase_if(ranks, [&](size_t rank) {
    const DeviceFigures& device = report.devices[rank];
    return !device.correct || !device.problem.empty();
  });
  return ranks;
}

}  // namespace

void SurveyDevices(Report& report) {
  const auto measure = report.on_gpus ? MeasureGpu : MeasureCpu;
  DeviceFigures own = measure();
  for (int tries = 1;; ++tries) {
    report.devices.clear();
    for (const Message& message :
         GatherFromRanks(absl::StrCat("devices/", tries), ToMessage(own))) {
      report.devices.push_back(ToFigures(message));
    }
    report.device_findings = FindBadDevices(report.devices, report.on_gpus);
    if (tries == kTries) return;
    const std::vector<size_t> slow = FromRankZero(
        absl::StrCat("slow/", tries), [&] { return SlowRanks(report); });
    if (slow.empty()) return;
    if (std::ranges::count(slow, static_cast<size_t>(Rank())) == 0) continue;
    const double earlier = own.operations_per_second;
    own = measure();
    own.operations_per_second = std::max(own.operations_per_second, earlier);
  }
}

}  // namespace muster::check
