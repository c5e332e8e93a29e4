#ifndef LAUNCHER_RUNTIME_NODE_WRITE_WATCH_H_
#define LAUNCHER_RUNTIME_NODE_WRITE_WATCH_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "launcher/base/event/loop.h"
#include "launcher/core/agent/write_history.h"
#include "launcher/runtime/process/process_table.h"

namespace muster {

// Samples what one generation's processes write. It reads only /proc, so a file
// system that hangs does not hold it up.
class WriteWatch {
 public:
  // `pid_of` gives a worker's pid, or 0 unless it is running.
  WriteWatch(Loop& loop, uint32_t workers,
             std::function<pid_t(uint32_t local_rank)> pid_of);

  // As WorkerActions::WritingUntil.
  absl::Time WritingUntil(uint32_t local_rank);

  // The same, by the samples that have been taken anyway.
  absl::Time KnownWritingUntil(uint32_t local_rank) const;

 private:
  struct Watched {
    uint32_t local_rank = 0;
    std::string folder;         // in /proc
    std::string parent_folder;  // empty for the worker itself
    WriteHistory history;
  };

  void OnTimer();
  void FindProcesses();
  void Sample(bool list_all);

  const uint32_t workers_;
  std::function<pid_t(uint32_t)> pid_of_;
  std::map<pid_t, uint32_t> sessions_;  // the local rank that leads each
  std::map<ProcessId, Watched> watched_;
  // By local rank, of processes that have ended: a worker may start one for
  // each file.
  std::vector<absl::Time> pause_ends_;
  uint64_t samples_ = 0;
  absl::Time asked_at_ = absl::InfinitePast();
  Timer timer_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_WRITE_WATCH_H_
