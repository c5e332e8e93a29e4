#include "launcher/observe/status/rank_table.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/host_list.h"
#include "launcher/base/wording.h"

namespace muster::remote_control {
namespace {

using Group = std::vector<const SeenRank*>;

// Differences in memory below this are not flagged: small processes often
// differ by large factors.
constexpr uint64_t kNotableBytes = uint64_t{256} << 20;
constexpr size_t kGpuWidth = 12;  // tells UUIDs apart
constexpr char kVarious[] = "various";

// What sets a rank apart from others in its state.
enum class Anomaly { kNone, kFailed, kMuchMemory, kLittleMemory };

uint64_t MedianMemory(const std::vector<SeenRank>& ranks) {
  std::vector<uint64_t> sizes;
  for (const SeenRank& rank : ranks) {
    if (rank.state == RankState::kRunning) {
      sizes.push_back(rank.report.resident_bytes());
    }
  }
  std::ranges::sort(sizes);
  return sizes.empty() ? 0 : sizes[sizes.size() / 2];
}

Anomaly AnomalyOf(const SeenRank& rank, uint64_t median_memory) {
  if (rank.state == RankState::kExited && rank.report.exit_status() != 0) {
    return Anomaly::kFailed;
  }
  if (rank.state != RankState::kRunning) return Anomaly::kNone;
  const auto dwarfs = [](uint64_t large, uint64_t small) {
    return large > 2 * small && large - small > kNotableBytes;
  };
  const uint64_t memory = rank.report.resident_bytes();
  if (dwarfs(memory, median_memory)) return Anomaly::kMuchMemory;
  return dwarfs(median_memory, memory) ? Anomaly::kLittleMemory
                                       : Anomaly::kNone;
}

template <typename KeyOf>
std::vector<Group> Split(const Group& ranks, KeyOf key_of) {
  std::map<decltype(key_of(*ranks[0])), Group> by_key;
  for (const SeenRank* rank : ranks) by_key[key_of(*rank)].push_back(rank);
  std::vector<Group> groups;
  groups.reserve(by_key.size());
  for (auto& [key, group] : by_key) groups.push_back(std::move(group));
  return groups;
}

std::vector<Group> GroupIntoRows(const JobStatus& status, size_t max_rows) {
  Group all;
  for (const SeenRank& rank : status.ranks) all.push_back(&rank);
  const uint64_t median_memory = MedianMemory(status.ranks);
  std::vector<Group> kinds = Split(all, [&](const SeenRank& rank) {
    return std::pair(rank.state, AnomalyOf(rank, median_memory));
  });
  std::ranges::stable_sort(kinds, {}, &Group::size);

  size_t spare_rows = max_rows - std::min(max_rows, kinds.size());
  std::vector<Group> rows;
  for (const Group& kind : kinds) {
    // A node that does not answer gets one row: nothing is known of its ranks.
    const bool by_rank =
        kind.size() <= spare_rows + 1 && kind[0]->state != RankState::kUnknown;
    std::vector<Group> parts = Split(kind, [&](const SeenRank& rank) {
      return by_rank ? int64_t{rank.number} : int64_t{rank.node};
    });
    if (parts.size() > spare_rows + 1) parts = {kind};
    spare_rows -= parts.size() - 1;
    rows.insert(rows.end(), parts.begin(), parts.end());
  }
  std::ranges::sort(rows, {}, [](const Group& row) { return row[0]->number; });
  return rows;
}

Cell StateCell(const Group& group) {
  const RankState state = group[0]->state;
  if (state == RankState::kUnknown) return {"no answer", Colour::kRed};
  if (state == RankState::kRunning) return {NameOf(state), Colour::kGreen};
  if (state != RankState::kExited) {
    return {NameOf(state),
            state == RankState::kFrozen ? Colour::kRed : Colour::kYellow};
  }
  std::set<int> statuses;
  for (const SeenRank* rank : group)
    statuses.insert(rank->report.exit_status());
  return {statuses.size() == 1 ? absl::StrCat("exited ", *statuses.begin())
                               : "failed",
          statuses.contains(0) ? Colour::kNone : Colour::kRed};
}

std::string Pids(const Group& group) {
  std::set<int> pids;
  for (const SeenRank* rank : group) {
    if (rank->report.pid() > 0) pids.insert(rank->report.pid());
  }
  if (pids.empty()) return "-";
  return pids.size() == 1 ? absl::StrCat(*pids.begin()) : kVarious;
}

std::string Gpus(const Group& group) {
  std::set<std::string> names;
  for (const SeenRank* rank : group) names.insert(rank->report.gpu());
  names.erase("");
  if (names.empty()) return "-";
  if (names.size() == 1) return names.begin()->substr(0, kGpuWidth);
  std::vector<uint32_t> numbers;
  for (const std::string& name : names) {
    if (!absl::SimpleAtoi(name, &numbers.emplace_back())) return kVarious;
  }
  const std::string folded = FoldNumbers(numbers);
  return folded.size() <= kGpuWidth ? folded : kVarious;
}

// "1.1G-1.4G"
std::string Span(const std::vector<uint64_t>& values,
                 std::string (*text_of)(uint64_t)) {
  if (values.empty()) return "-";
  const auto [least, most] = std::ranges::minmax(values);
  return text_of(least) == text_of(most) ? text_of(most)
                                         : text_of(least) + "-" + text_of(most);
}

std::string BriefAge(uint64_t microseconds) {
  const absl::Duration age = absl::Microseconds(microseconds);
  return age < absl::Seconds(9.95)
             ? absl::StrFormat("%.1fs", absl::ToDoubleSeconds(age))
             : Brief(age);
}

Row RowOf(const Group& group, const JobStatus& status) {
  std::vector<uint32_t> numbers;
  std::vector<std::string> hosts;
  std::vector<uint64_t> memory;
  std::vector<uint64_t> silences;
  for (const SeenRank* rank : group) {
    const proto::RankReport& report = rank->report;
    numbers.push_back(rank->number);
    if (hosts.empty() || hosts.back() != status.HostOf(*rank)) {
      hosts.push_back(status.HostOf(*rank));
    }
    if (report.resident_bytes() > 0) memory.push_back(report.resident_bytes());
    // A slow rank may still be printing, so show the age of its last heartbeat.
    if (rank->state == RankState::kSlow && rank->report.has_last_beat_us()) {
      silences.push_back(report.last_beat_us());
    } else if (report.has_silent_us()) {
      silences.push_back(std::max<int64_t>(report.silent_us(), 0));
    }
  }
  return {NumbersCell(std::move(numbers)), StateCell(group),
          HostsCell(std::move(hosts)),     {Pids(group)},
          {Span(memory, BriefBytes)},      {Gpus(group)},
          {Span(silences, BriefAge)}};
}

}  // namespace

Lines RankTable(const JobStatus& status, size_t max_rows,
                const Screen& screen) {
  if (status.ranks.empty()) return {};
  std::vector<Row> rows = {Headings(
      {"RANK", "STATE", "HOST", "PID", "MEMORY", "GPU", "SILENT FOR"})};
  for (const Group& group : GroupIntoRows(status, max_rows)) {
    rows.push_back(RowOf(group, status));
  }
  if (std::ranges::all_of(status.ranks, [](const SeenRank& rank) {
        return rank.report.gpu().empty();
      })) {
    for (Row& row : rows) row.erase(row.end() - 2);
  }
  return LayOut(std::move(rows), screen);
}

}  // namespace muster::remote_control
