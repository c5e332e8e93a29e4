#include "launcher/core/agent/write_history.h"

#include <algorithm>
#include <utility>

namespace muster {
namespace {

// The slowest growth, in bytes per second, that counts as a checkpoint.
constexpr uint64_t kCheckpointPace = 16 << 10;
// The same threshold for a file that looks like a log or has long been open.
constexpr uint64_t kFastestLog = 1 << 20;
constexpr absl::Duration kLongOpen = absl::Minutes(1);
// This many dirtied bytes without a write call indicate a memory-mapped file.
constexpr uint64_t kMappedBytes = 8 << 20;

// The pause allowed between two files of a checkpoint. Larger files take longer
// to gather.
constexpr absl::Duration kPause = absl::Seconds(2);
constexpr absl::Duration kPausePerGiB = absl::Seconds(1);
// The pause allowed within a file that is still open.
constexpr absl::Duration kLongestPause = absl::Seconds(10);
// How long a new file is watched before its rate of growth is judged.
constexpr absl::Duration kTrial = absl::Seconds(1);

// Writes less than kQuiet apart form one run. A slow run that outlasts kLongRun
// is routine output, not a checkpoint.
constexpr absl::Duration kQuiet = absl::Seconds(5);
constexpr absl::Duration kLongRun = absl::Seconds(10);
constexpr uint64_t kPageBytes = 4096;

uint64_t Increase(uint64_t before, uint64_t after) {
  return after - std::min(before, after);
}

}  // namespace

bool WriteHistory::WantsFiles(const WriteCounters& counters,
                              absl::Time now) const {
  return now < WritingUntil() || counters.dirtied != counters_.dirtied ||
         Increase(counters_.written, counters.written) >= kCheckpointPace;
}

void WriteHistory::Add(const WriteCounters& counters,
                       const std::optional<std::vector<OpenFile>>& files,
                       absl::Time now) {
  const uint64_t written = Increase(counters_.written, counters.written);
  const uint64_t dirtied = Increase(counters_.dirtied, counters.dirtied);
  counters_ = counters;
  const bool goes_on = now < WritingUntil();
  const Growth growth = files ? AddFiles(*files, written, now) : Growth();
  // These also show files that were opened and closed between two samples.
  uint64_t stored =
      Increase(growth.of_logs,
               dirtied >= kMappedBytes ? dirtied : std::min(written, dirtied));
  // A process writes its caches as it starts, so that begins a run.
  if (!stored_at_) stored_at_ = storing_since_ = now;
  bool begins = false;
  if (written > 0 && dirtied > growth.logs * kPageBytes) {
    begins = now > *stored_at_ + kQuiet;
    if (begins) storing_since_ = now;
    stored_at_ = now;
  }
  if (stored < kFastestLog && now > storing_since_ + kLongRun) stored = 0;

  // A small file after a quiet time may begin a checkpoint, as a model's
  // configuration does.
  const uint64_t bytes = std::max(growth.of_checkpoints, stored);
  if (bytes < kCheckpointPace && !(begins && stored > 0)) return;
  checkpoint_bytes_ = bytes + (goes_on ? checkpoint_bytes_ : 0);
  wrote_at_ = now;
}

WriteHistory::Growth WriteHistory::AddFiles(const std::vector<OpenFile>& files,
                                            uint64_t written, absl::Time now) {
  const double seconds = std::max(
      1.0, absl::ToDoubleSeconds(now - std::exchange(listed_at_, now)));
  std::map<std::string, File> former = std::exchange(files_, {});
  Growth growth;
  for (const OpenFile& open : files) {
    const bool is_new = !former.contains(open.path);
    File file = is_new ? File{.first_seen = now} : former[open.path];
    // A position that has gone back is that of a file that was begun again.
    const uint64_t grown = open.position >= file.position
                               ? open.position - file.position
                               : open.position;
    const uint64_t recent = std::min(grown, written);
    const double pace = is_new ? static_cast<double>(recent)
                               : static_cast<double>(grown) / seconds;
    const bool is_log = open.is_log || now > file.first_seen + kLongOpen;
    if (pace >= static_cast<double>(is_log ? kFastestLog : kCheckpointPace)) {
      growth.of_checkpoints += recent;
      file.held_until = now + kLongestPause;
    } else if (is_new && !is_log && open.opened_to_write) {
      // torch.save empties its file, and only then gathers what to write.
      file.held_until = now + (grown == 0 ? kLongestPause : kTrial);
      growth.of_logs += recent;
    } else if (grown > 0) {
      growth.of_logs += recent;
      ++growth.logs;
      // A sample just after a burst may hold only its last bytes.
      file.held_until = std::min(file.held_until, now + kPause);
    }
    file.position = open.position;
    files_[open.path] = file;
  }
  return growth;
}

absl::Time WriteHistory::PauseEnds() const {
  return wrote_at_ + std::min(kPause + kPausePerGiB * (checkpoint_bytes_ >> 30),
                              kLongestPause);
}

absl::Time WriteHistory::WritingUntil() const {
  absl::Time until = PauseEnds();
  for (const auto& [path, file] : files_) {
    until = std::max(until, file.held_until);
  }
  return until;
}

}  // namespace muster
