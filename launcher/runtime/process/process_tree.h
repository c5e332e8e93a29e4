#ifndef LAUNCHER_RUNTIME_PROCESS_PROCESS_TREE_H_
#define LAUNCHER_RUNTIME_PROCESS_PROCESS_TREE_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/time/time.h"
#include "launcher/base/event/loop.h"
#include "launcher/base/event/signal_watch.h"
#include "launcher/core/gap_detector.h"
#include "launcher/runtime/process/process_table.h"
#include "launcher/runtime/process/stop_order.h"
#include "proto/keeper.pb.h"

namespace muster {

// All descendants of this process: reaps them, adopts their orphans, and ends
// them on request. Children that the process already has are left alone.
// There can be one per process, created before any thread.
class ProcessTree {
 public:
  using OnExit = std::function<void(const proto::KeeperEvent::Exited&)>;
  using OnSwept = std::function<void(const std::string& survivors)>;
  using OnRemark = std::function<void(const std::string&)>;

  // After SIGKILL. Freeing hundreds of gigabytes of pinned memory takes a
  // while.
  static constexpr absl::Duration kTimeToDie = absl::Seconds(30);

  ProcessTree(Loop& loop, std::set<ProcessId> ignored, OnExit on_exit,
              OnRemark on_remark);

  // The children that this process has now.
  static std::set<ProcessId> PresentChildren();

  // `pid` is a child that leads its session. Its exit is reported.
  void Add(uint32_t id, pid_t pid);

  // Keeps one such child, and its descendants, out of sweeps and KillAll.
  // Returns false if /proc does not show it.
  bool ExcludeFromSweep(pid_t pid, OnExit on_exit);
  // Kills its group, without a report, and leaves the rest to the next sweep.
  void KillExcluded();

  // If the worker is a wrapper script with no trap for the signal, its child
  // gets the signal instead.
  void Signal(uint32_t id, int signal);
  // Signals it as StopOrder says, or its whole group with SIGKILL, and counts
  // what follows as our doing.
  void Stop(uint32_t id, int signal);

  // Lets the descendants end by themselves for `patience`, then stops those
  // that have not been told yet, and kills all after `grace`. Calls back when
  // none is left or the rest have outlasted SIGKILL. While a sweep is under
  // way, a second one can only shorten those times.
  void Sweep(absl::Duration patience, absl::Duration grace, OnSwept on_swept);
  void KillAll();
  // Stops every descendant, or lets them all go on. A sweep waits meanwhile.
  void SetPaused(bool paused);
  bool sweeping() const { return on_swept_ != nullptr; }

 private:
  struct Child {
    uint32_t id = 0;
    bool stopped = false;
    bool killed = false;
  };

  void SignalAll(int signal);
  void Reap();
  bool HasMembers() const;
  void Stop(pid_t pid, Child& child, int signal);
  void AwaitLeftovers(absl::Time now);
  void TerminateLeftovers(absl::Time now);
  void ContinueSweep();
  void FinishSweep(const std::string& survivors);
  std::string GiveUpOnSurvivors();

  // Children from before the job, and processes that have outlasted SIGKILL,
  // which are not waited for twice.
  std::set<ProcessId> ignored_;
  OnExit on_exit_;
  OnRemark on_remark_;
  OnSwept on_swept_;
  ProcessId excluded_;  // also in `ignored_`
  OnExit on_excluded_exit_;
  SignalWatch child_signals_;
  Timer timer_;

  std::map<pid_t, Child> children_;
  StopOrder order_;
  // Set while the leftovers of a success may end by themselves.
  std::optional<absl::Time> patient_until_;
  absl::Time remark_at_;
  absl::Time scan_at_;
  absl::Time helpers_until_;
  absl::Time kill_at_;
  absl::Time give_up_at_;
  bool paused_ = false;
  GapDetector steps_;  // of a sweep
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_PROCESS_PROCESS_TREE_H_
