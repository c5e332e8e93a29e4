// Which of a job's processes are signalled to stop, and when. A parent comes
// first, since it may need its children to save: a data loader's, for one.
// Pure.
#ifndef LAUNCHER_RUNTIME_PROCESS_STOP_ORDER_H_
#define LAUNCHER_RUNTIME_PROCESS_STOP_ORDER_H_

#include <sys/types.h>

#include <map>
#include <set>
#include <vector>

#include "absl/time/time.h"
#include "launcher/runtime/process/process_table.h"

namespace muster {

struct JobProcess : ProcessInfo {
  bool is_shell = false;
  bool is_filter = false;  // it reads a pipe, as tee does
  // It is timeout(1), which would pass a signal to its whole group, and ends
  // with its child anyway.
  bool is_timeout = false;
};

// Lists of processes have parents before their children, and no zombies.
class StopOrder {
 public:
  // A worker leads a session, by which its orphans are known.
  void AddWorker(pid_t pid) { sessions_.insert(pid); }

  // Who is to get `signal` for the worker that is first in `subtree`.
  std::vector<ProcessInfo> ForWorker(const std::vector<JobProcess>& subtree,
                                     int signal);

  // Who else is to get SIGTERM by now. Orphans are the children of `keeper`.
  // From `helpers_until` on, they no longer wait for workers that are saving.
  std::vector<ProcessInfo> Leftovers(const std::vector<JobProcess>& processes,
                                     pid_t keeper, absl::Time helpers_until,
                                     absl::Time now);

 private:
  void Tell(const JobProcess& process, const std::vector<JobProcess>& all,
            int signal, std::vector<ProcessInfo>& targets);

  std::set<pid_t> sessions_;
  std::set<ProcessId> told_;
  std::set<ProcessId> workers_;  // and what their shells run
  // Each filter, and when it was first seen with no process left to feed it.
  std::map<ProcessId, absl::Time> filters_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_PROCESS_STOP_ORDER_H_
