#include "launcher/observe/status/job_status.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/bootstrap.h"
#include "launcher/core/rank_list.h"

namespace muster::remote_control {
namespace {

using proto::JobView;
using proto::RankReport;

constexpr absl::Duration kLeastLag = absl::Seconds(2);
// How many median absolute deviations make a rank late. Ranks whose heartbeats
// are merely out of phase lie within two.
constexpr int kDeviations = 4;

RankState StateOf(const RankReport& report) {
  switch (report.state()) {
    case RankReport::STARTING:
      return RankState::kStarting;
    case RankReport::RUNNING:
      return RankState::kRunning;
    case RankReport::FROZEN:
      return RankState::kFrozen;
    case RankReport::STOPPING:
      return RankState::kStopping;
    case RankReport::EXITED:
      return RankState::kExited;
    default:
      return RankState::kUnknown;
  }
}

bool Beats(const SeenRank& rank) {
  return rank.state == RankState::kRunning && rank.report.has_last_beat_us();
}

absl::Duration BeatAge(const SeenRank& rank) {
  return absl::Microseconds(rank.report.last_beat_us());
}

// For an even count, the smaller of the two middle values.
absl::Duration LowerMedian(std::vector<absl::Duration> times) {
  const auto middle = times.begin() + (times.size() - 1) / 2;
  std::nth_element(times.begin(), middle, times.end());
  return *middle;
}

absl::Duration OldestUsualBeat(const std::vector<SeenRank>& ranks) {
  std::vector<absl::Duration> ages;
  for (const SeenRank& rank : ranks) {
    if (Beats(rank)) ages.push_back(BeatAge(rank));
  }
  if (ages.empty()) return absl::InfiniteDuration();
  const absl::Duration median = LowerMedian(ages);
  for (absl::Duration& age : ages) age = absl::AbsDuration(age - median);
  return median + std::max(kLeastLag, kDeviations * LowerMedian(ages));
}

std::string LowerOrUnknown(const std::string& name) {
  return name.empty() ? "unknown" : absl::AsciiStrToLower(name);
}

}  // namespace

JobStatus MakeJobStatus(
    JobView job,
    const std::map<uint64_t, proto::SteeringReply::Ranks>& answers) {
  JobStatus status{.job = std::move(job)};
  for (int index = 0; index < status.job.nodes_size(); ++index) {
    const JobView::Node& node = status.job.nodes(index);
    if (!node.has_node_rank() ||
        status.ranks.size() + node.workers() > size_t{kMaxWorldSize}) {
      continue;
    }
    const auto answer = answers.find(node.id());
    const bool answered = answer != answers.end();
    if (!answered) status.silent_nodes.insert(node.id());
    const size_t first = status.ranks.size();
    for (uint32_t i = 0; i < node.workers(); ++i) {
      status.ranks.push_back(
          {.number = node.first_rank() + i,
           .node = index,
           .state = answered ? RankState::kStarting : RankState::kUnknown});
    }
    if (!answered || answer->second.generation() != status.job.generation()) {
      continue;
    }
    for (const RankReport& report : answer->second.reports()) {
      const uint32_t local_rank = report.rank() - node.first_rank();
      if (local_rank >= node.workers()) continue;
      status.ranks[first + local_rank].state = StateOf(report);
      status.ranks[first + local_rank].report = report;
    }
  }
  if (!std::ranges::is_sorted(status.ranks, {}, &SeenRank::number)) {
    std::ranges::sort(status.ranks, {}, &SeenRank::number);
  }
  const std::vector<uint32_t> slow =
      RanksIn(status.job.findings().slow().ranks().ranks());
  for (SeenRank& rank : status.ranks) {
    if (rank.state == RankState::kRunning &&
        std::ranges::binary_search(slow, rank.number))
      rank.state = RankState::kSlow;
  }
  return status;
}

bool SlowRankFinder::Mark(JobStatus& status, absl::Time now) {
  std::map<uint32_t, absl::Time> earlier = std::exchange(behind_since_, {});
  if (generation_ != status.job.generation()) earlier.clear();
  generation_ = status.job.generation();

  const absl::Duration usual = OldestUsualBeat(status.ranks);
  bool undecided = false;
  for (SeenRank& rank : status.ranks) {
    if (!Beats(rank) || BeatAge(rank) <= usual) continue;
    const auto seen = earlier.find(rank.number);
    const bool still =
        seen != earlier.end() && now - BeatAge(rank) < seen->second;
    const absl::Time since = still ? seen->second : now;
    behind_since_[rank.number] = since;
    if (now - since >= kPatience) {
      rank.state = RankState::kSlow;
    } else {
      undecided = true;
    }
  }
  return undecided;
}

std::string NameOf(RankState state) {
  constexpr const char* kNames[] = {"starting", "running", "slow",   "frozen",
                                    "stopping", "exited",  "unknown"};
  return kNames[static_cast<int>(state)];
}

std::string NameOf(JobView::State state) {
  return LowerOrUnknown(JobView::State_Name(state));
}

std::string NameOf(JobView::Node::Place place) {
  return LowerOrUnknown(JobView::Node::Place_Name(place));
}

}  // namespace muster::remote_control
