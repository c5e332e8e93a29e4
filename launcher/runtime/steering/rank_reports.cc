#include "launcher/runtime/steering/rank_reports.h"

#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "launcher/base/event/background.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/process/process_table.h"

namespace muster {
namespace {

using proto::RankReport;
using Reports = proto::SteeringReply::Ranks;

// Avoids NVML, which would stay loaded, and which hangs when the driver does:
// just when the status is wanted.
std::vector<std::string> GpuNames(const Environment& environment) {
  std::vector<std::string> names;
  if (const auto visible = environment.find("CUDA_VISIBLE_DEVICES");
      visible != environment.end()) {
    for (absl::string_view name : absl::StrSplit(visible->second, ',')) {
      name = absl::StripAsciiWhitespace(name);
      // CUDA reads no further than an entry such as -1.
      if (name.empty() || name[0] == '-') break;
      names.push_back(Printable(std::string(name)));
    }
    return names;
  }
  const size_t count = ListFolder("/proc/driver/nvidia/gpus").size();
  while (names.size() < count) names.push_back(absl::StrCat(names.size()));
  return names;
}

uint64_t ResidentBytes(const ProcessInfo& process) {
  const std::vector<std::string> pages =
      absl::StrSplit(ReadFile(process.folder + "/statm").value_or(""), ' ');
  uint64_t resident = 0;
  return pages.size() > 1 && absl::SimpleAtoi(pages[1], &resident)
             ? resident * getpagesize()
             : 0;
}

void AddProcesses(Reports& ranks) {
  const std::vector<ProcessInfo> all = AllProcesses();
  std::multimap<pid_t, const ProcessInfo*> by_parent;
  for (const ProcessInfo& process : all) {
    by_parent.emplace(process.parent, &process);
  }
  for (RankReport& report : *ranks.mutable_reports()) {
    const auto worker = std::ranges::find(
        all, report.pid(), [](const ProcessInfo& p) { return p.id.pid; });
    if (report.state() == RankReport::EXITED || worker == all.end()) continue;
    // A wrapper script keeps waiting when its program is stopped, so check
    // both.
    const ProcessInfo* wrapped = WrappedBy(report.pid(), all);
    if (worker->state == 'T' || (wrapped != nullptr && wrapped->state == 'T')) {
      report.set_state(RankReport::FROZEN);
    }
    for (std::vector<const ProcessInfo*> open = {&*worker}; !open.empty();) {
      const ProcessInfo& process = *open.back();
      open.pop_back();
      report.set_resident_bytes(report.resident_bytes() +
                                ResidentBytes(process));
      const auto [first, last] = by_parent.equal_range(process.id.pid);
      for (auto child = first; child != last; ++child) {
        open.push_back(child->second);
      }
      by_parent.erase(first, last);
    }
  }
}

void AddBeat(const WatchedWorker& worker, RankReport& report) {
  const std::optional<absl::Time> touched = ChangedAt(worker.heartbeat_file);
  if (!touched || touched == worker.untouched_at) return;
  const int64_t ago_us =
      std::max<int64_t>(absl::ToInt64Microseconds(absl::Now() - *touched), 0);
  report.set_last_beat_us(ago_us);
  report.set_silent_us(std::min(report.silent_us(), ago_us));
}

RankReport Begin(const WatchedWorker& worker, pid_t pid, absl::Time now) {
  RankReport report;
  report.set_rank(worker.rank);
  report.set_pid(worker.exit_status ? worker.exited_pid : pid);
  report.set_exit_status(worker.exit_status.value_or(0));
  report.set_state(worker.exit_status ? RankReport::EXITED
                   : worker.stopping  ? RankReport::STOPPING
                   : pid == 0         ? RankReport::STARTING
                                      : RankReport::RUNNING);
  if (const auto& [out, err] = worker.output; out && err) {
    report.set_silent_us(absl::ToInt64Microseconds(
        now -
        std::max({worker.started, out->last_growth(), err->last_growth()})));
  }
  return report;
}

}  // namespace

void ReportRanks(Loop& loop, const WatchedWorkers& workers,
                 const Environment& environment,
                 const std::vector<std::string>& virtual_gpus,
                 std::function<void(Reports)> done) {
  WatchedGeneration generation = *workers.watched();
  Reports ranks;
  ranks.set_generation(generation.number);
  const absl::Time now = MonotonicNow();
  for (uint32_t local = 0; local < generation.workers.size(); ++local) {
    WatchedWorker& worker = generation.workers[local];
    *ranks.add_reports() = Begin(worker, workers.PidOf(local), now);
    worker.output = {};  // which belongs to the loop's thread
  }
  InBackground(
      loop,
      [ranks, generation, environment, virtual_gpus]() mutable {
        const std::vector<std::string> gpus =
            virtual_gpus.empty() ? GpuNames(environment) : virtual_gpus;
        for (int local = 0; local < ranks.reports_size(); ++local) {
          const WatchedWorker& worker = generation.workers[local];
          RankReport& report = *ranks.mutable_reports(local);
          AddBeat(worker, report);
          if (worker.device < gpus.size()) report.set_gpu(gpus[worker.device]);
        }
        AddProcesses(ranks);
        return std::move(ranks);
      },
      [done = std::move(done)](Reports& result) { done(std::move(result)); });
}

}  // namespace muster
