// A slow rank is the one that does not wait, in a group whose others do.
#include <algorithm>
#include <utility>

#include "launcher/core/diagnosis/job_calls.h"

namespace muster {
namespace {

// By how many percent of a step the others must wait longer than a slow rank:
// on average, in every period, and for it to stay slow. A rank that takes twice
// as long makes them wait 50.
constexpr int kMeanGap = 35;
constexpr int kSteadyGap = 15;
constexpr int kRecoveredGap = 20;

// Of an even count, the upper one, so that half of a group may be slow.
int Median(std::vector<int>& values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace

proto::SlowRanks FindSlowRanks(const JobCalls& job,
                               const std::vector<uint32_t>& known) {
  std::vector<uint32_t> slow;
  int most_waited = 0;
  for (const JobCalls::Group& group : job.groups()) {
    std::vector<uint32_t> measured;
    std::vector<int> lows;
    std::vector<int> means;
    for (const auto& [rank, position] : group.positions) {
      const JobCalls::Report& report = *job.ranks()[rank].report;
      if (!position->busy() || !report.has_wait_share()) continue;
      measured.push_back(rank);
      lows.push_back(static_cast<int>(report.wait_share().low()));
      means.push_back(static_cast<int>(report.wait_share().mean()));
    }
    if (measured.size() < 2) continue;
    const int low = Median(lows);
    const int mean = Median(means);
    for (const uint32_t rank : measured) {
      const auto& own = job.ranks()[rank].report->wait_share();
      const int gap = mean - static_cast<int>(own.mean());
      if (std::ranges::binary_search(known, rank)
              ? gap < kRecoveredGap
              : gap < kMeanGap ||
                    low - static_cast<int>(own.high()) < kSteadyGap) {
        continue;
      }
      slow.push_back(rank);
      most_waited = std::max(most_waited, mean);
    }
  }
  proto::SlowRanks result;
  if (slow.empty()) return result;
  *result.mutable_ranks() = job.WithHosts(std::move(slow));
  result.set_wait_percent(most_waited);
  return result;
}

}  // namespace muster
