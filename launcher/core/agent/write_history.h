// Tells from samples of one process's writes whether it is in the middle of a
// checkpoint: files that grow fast, with pauses between them. Pure.
#ifndef LAUNCHER_CORE_AGENT_WRITE_HISTORY_H_
#define LAUNCHER_CORE_AGENT_WRITE_HISTORY_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace muster {

// Since the process began, and with those of the children that it has reaped.
struct WriteCounters {
  uint64_t written = 0;  // to files, pipes and sockets alike
  uint64_t dirtied = 0;  // whole pages; tmpfs and some others do not count them
};

// A file that the process has open for writing.
struct OpenFile {
  std::string path;
  uint64_t position = 0;
  bool is_log = false;  // by how it was opened, or by its name
  // Opened write-only by this process, unlike a database, a lock or an
  // inherited stream.
  bool opened_to_write = false;
};

class WriteHistory {
 public:
  // Listing a process's files is expensive, and needed only if this returns
  // true.
  bool WantsFiles(const WriteCounters& counters, absl::Time now) const;

  void Add(const WriteCounters& counters,
           const std::optional<std::vector<OpenFile>>& files, absl::Time now);

  // When the checkpoint counts as finished, unless a later sample shows more.
  absl::Time WritingUntil() const;
  // What WritingUntil would be if the process closed its files now.
  absl::Time PauseEnds() const;

 private:
  struct File {
    uint64_t position = 0;
    absl::Time first_seen;
    absl::Time held_until = absl::InfinitePast();  // if it stays open
  };
  struct Growth {
    uint64_t of_logs = 0;
    uint64_t of_checkpoints = 0;
    uint64_t logs = 0;  // how many have grown
  };

  Growth AddFiles(const std::vector<OpenFile>& files, uint64_t written,
                  absl::Time now);

  WriteCounters counters_;
  std::map<std::string, File> files_;
  absl::Time listed_at_ = absl::InfinitePast();
  absl::Time wrote_at_ = absl::InfinitePast();
  uint64_t checkpoint_bytes_ = 0;
  // The latest run of samples with writes to files, however small.
  std::optional<absl::Time> stored_at_;
  absl::Time storing_since_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_AGENT_WRITE_HISTORY_H_
