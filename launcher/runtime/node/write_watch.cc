#include "launcher/runtime/node/write_watch.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "launcher/base/files.h"
#include "launcher/runtime/process/system_calls.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kInterval = absl::Seconds(1);
// A search for new processes and files costs much more than a sample.
constexpr uint64_t kSamplesPerSearch = 10;
// How long one sample is reused, so that it answers the questions about all
// ranks.
constexpr absl::Duration kLookLifetime = absl::Milliseconds(20);
constexpr size_t kMaxProcBytes = 4096;

std::optional<WriteCounters> ReadCounters(const std::string& folder) {
  const std::string text = ReadFile(folder + "/io", kMaxProcBytes).value_or("");
  WriteCounters counters;
  if (absl::SimpleAtoi(ProcField(text, "wchar:"), &counters.written) &&
      absl::SimpleAtoi(ProcField(text, "write_bytes:"), &counters.dirtied)) {
    return counters;
  }
  return std::nullopt;
}

bool IsStored(const std::string& path) {
  return path.starts_with('/') && !path.ends_with(" (deleted)") &&
         !path.starts_with("/proc/") && !path.starts_with("/sys/") &&
         (!path.starts_with("/dev/") || path.starts_with("/dev/shm/"));
}

// Not a named pipe, for one.
bool IsRegularFile(const fs::path& fd) {
  return CachedFileType(fd.c_str()).value_or(S_IFREG) == S_IFREG;
}

bool HasLogName(const fs::path& path) {
  const std::set<std::string> endings = {".csv", ".err", ".jsonl", ".lock",
                                         ".log", ".out", ".txt",   ".wandb"};
  return endings.contains(path.extension()) || path.stem() == "log" ||
         absl::StrContains(path.filename().native(), ".tfevents.");
}

std::vector<OpenFile> ListFiles(const std::string& folder,
                                const std::string& parent_folder) {
  std::vector<OpenFile> files;
  std::error_code error;
  for (const fs::path& fd : ListFolder(folder + "/fd")) {
    OpenFile file{.path = fs::read_symlink(fd, error)};
    if (!IsStored(file.path) || !IsRegularFile(fd)) continue;
    const std::string number = fd.filename();
    const std::string info =
        ReadFile(fs::path(folder) / "fdinfo" / number, kMaxProcBytes)
            .value_or("");
    const auto flags = std::strtoul(
        std::string(ProcField(info, "flags:")).c_str(), nullptr, 8);
    if ((flags & O_ACCMODE) == O_RDONLY ||
        !absl::SimpleAtoi(ProcField(info, "pos:"), &file.position)) {
      continue;
    }
    file.is_log =
        (flags & O_APPEND) != 0 || number == "2" || HasLogName(file.path);
    std::error_code absent;
    file.opened_to_write =
        (flags & O_ACCMODE) == O_WRONLY && number != "1" &&
        fs::read_symlink(fs::path(parent_folder) / "fd" / number, absent) !=
            file.path;
    files.push_back(std::move(file));
  }
  return files;
}

}  // namespace

WriteWatch::WriteWatch(Loop& loop, uint32_t workers,
                       std::function<pid_t(uint32_t)> pid_of)
    : workers_(workers),
      pid_of_(std::move(pid_of)),
      pause_ends_(workers, absl::InfinitePast()),
      timer_(loop, [this] { OnTimer(); }) {
  timer_.Start(kInterval);
}

absl::Time WriteWatch::WritingUntil(uint32_t local_rank) {
  if (MonotonicNow() >= asked_at_ + kLookLifetime) {
    FindProcesses();
    Sample(/*list_all=*/true);
    asked_at_ = MonotonicNow();
  }
  return KnownWritingUntil(local_rank);
}

absl::Time WriteWatch::KnownWritingUntil(uint32_t local_rank) const {
  absl::Time until =
      pid_of_(local_rank) != 0 ? pause_ends_[local_rank] : absl::InfinitePast();
  for (const auto& [id, process] : watched_) {
    if (process.local_rank != local_rank) continue;
    until = std::max(until, process.history.WritingUntil());
  }
  return until;
}

void WriteWatch::OnTimer() {
  const bool search =
      samples_ < kSamplesPerSearch || samples_ % kSamplesPerSearch == 0;
  ++samples_;
  if (search) FindProcesses();
  // A file that is empty at a stop counts only if it is new, which takes an
  // earlier listing to tell.
  Sample(/*list_all=*/search);
}

// Processes are matched to workers by session, which also finds a dead worker's
// orphans.
void WriteWatch::FindProcesses() {
  for (uint32_t local_rank = 0; local_rank < workers_; ++local_rank) {
    if (const pid_t pid = pid_of_(local_rank)) sessions_[pid] = local_rank;
  }
  std::map<pid_t, uint32_t> ranks;
  std::map<ProcessId, Watched> former = std::exchange(watched_, {});
  for (const ProcessInfo& process : Descendants(getpid())) {
    if (process.state == 'Z') continue;
    if (auto known = former.extract(process.id)) {
      ranks[process.id.pid] = known.mapped().local_rank;
      watched_.insert(std::move(known));
    } else if (sessions_.contains(process.session) ||
               ranks.contains(process.parent)) {
      const uint32_t rank = sessions_.contains(process.session)
                                ? sessions_.at(process.session)
                                : ranks.at(process.parent);
      ranks[process.id.pid] = rank;
      const auto parent = watched_.lower_bound({.pid = process.parent});
      watched_[process.id] = {.local_rank = rank,
                              .folder = process.folder,
                              .parent_folder = ranks.contains(process.parent)
                                                   ? parent->second.folder
                                                   : ""};
    }
  }
  for (const auto& [id, ended] : former) {
    absl::Time& pause_ends = pause_ends_[ended.local_rank];
    pause_ends = std::max(pause_ends, ended.history.PauseEnds());
  }
}

void WriteWatch::Sample(bool list_all) {
  const absl::Time now = MonotonicNow();
  for (auto& [id, process] : watched_) {
    const std::optional<WriteCounters> counters = ReadCounters(process.folder);
    if (!counters) continue;
    std::optional<std::vector<OpenFile>> files;
    if (list_all || process.history.WantsFiles(*counters, now)) {
      files = ListFiles(process.folder, process.parent_folder);
    }
    process.history.Add(*counters, files, now);
  }
  timer_.Start(kInterval);
}

}  // namespace muster
