#include "launcher/runtime/process/process_tree.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

// The exit of a grandchild that its own parent reaps is no event for us.
constexpr absl::Duration kRescan = absl::Milliseconds(100);
// Leftover processes that end within this time, as filters do, are not
// reported.
constexpr absl::Duration kQuietWait = absl::Seconds(1);
constexpr absl::Duration kLongestStep = absl::Seconds(1);
constexpr size_t kMaxNamed = 8;

std::vector<JobProcess> Examine(const std::vector<ProcessInfo>& processes) {
  std::vector<JobProcess> living;
  for (const ProcessInfo& process : processes) {
    if (process.state == 'Z') continue;
    living.push_back({process, IsShell(process), MayBeFilter(process),
                      ProgramOf(process) == "timeout"});
  }
  return living;
}

void SignalAndWake(const std::vector<ProcessInfo>& processes, int signal) {
  for (const ProcessInfo& process : processes) {
    SignalProcess(process, signal);
    // A suspended process cannot act on a signal.
    if (process.state == 'T') SignalProcess(process, SIGCONT);
  }
}

std::string Name(std::vector<ProcessInfo> processes) {
  std::erase_if(processes, [](const ProcessInfo& p) { return p.state == 'Z'; });
  const size_t more = processes.size() - std::min(processes.size(), kMaxNamed);
  processes.resize(processes.size() - more);
  return absl::StrJoin(processes, ", ",
                       [](std::string* out, const ProcessInfo& process) {
                         absl::StrAppendFormat(out, "pid %d (%s)",
                                               process.id.pid,
                                               Printable(process.name));
                       }) +
         (more > 0 ? absl::StrFormat(" and %d more", more) : "");
}

}  // namespace

ProcessTree::ProcessTree(Loop& loop, std::set<ProcessId> ignored,
                         OnExit on_exit, OnRemark on_remark)
    : ignored_(std::move(ignored)),
      on_exit_(std::move(on_exit)),
      on_remark_(std::move(on_remark)),
      child_signals_(loop, {SIGCHLD}, [this](int) { Reap(); }),
      timer_(loop, [this] { Reap(); }) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

std::set<ProcessId> ProcessTree::PresentChildren() {
  std::set<ProcessId> ids;
  if (!HasChildren()) return ids;
  for (const ProcessInfo& process : Descendants(getpid()))
    ids.insert(process.id);
  return ids;
}

void ProcessTree::Add(uint32_t id, pid_t pid) {
  children_[pid] = {.id = id};
  order_.AddWorker(pid);
}

bool ProcessTree::ExcludeFromSweep(pid_t pid, OnExit on_exit) {
  excluded_ = {.pid = pid};
  on_excluded_exit_ = std::move(on_exit);
  for (const ProcessInfo& process : Descendants(getpid())) {
    if (process.id.pid != pid) continue;
    excluded_ = process.id;
    ignored_.insert(excluded_);
    return true;
  }
  return false;
}

void ProcessTree::KillExcluded() {
  if (excluded_.pid != 0) kill(-excluded_.pid, SIGKILL);
  ignored_.erase(std::exchange(excluded_, {}));
}

void ProcessTree::Signal(uint32_t id, int signal) {
  for (const auto& [pid, child] : children_) {
    if (child.id != id) continue;
    const std::vector<ProcessInfo> processes = Descendants(getpid(), ignored_);
    const auto leader = std::ranges::find_if(
        processes, [pid](const ProcessInfo& p) { return p.id.pid == pid; });
    const ProcessInfo* target = leader == processes.end() ? nullptr : &*leader;
    while (target != nullptr && !target->Catches(signal)) {
      const ProcessInfo* wrapped = WrappedBy(target->id.pid, processes);
      if (wrapped == nullptr) break;
      target = wrapped;
    }
    if (target != nullptr) {
      SignalProcess(*target, signal);
    } else {
      kill(pid, signal);
    }
  }
}

void ProcessTree::Stop(uint32_t id, int signal) {
  for (auto& [pid, child] : children_) {
    if (child.id == id) Stop(pid, child, signal);
  }
}

// An unreaped child's pid, and so its group's, cannot have been reused.
void ProcessTree::Stop(pid_t pid, Child& child, int signal) {
  siginfo_t exit{};
  waitid(P_PID, pid, &exit, WEXITED | WNOHANG | WNOWAIT);
  if (exit.si_pid == 0) {
    child.stopped = true;
    child.killed = child.killed || signal == SIGKILL;
  }
  std::vector<JobProcess> subtree;
  if (signal != SIGKILL) subtree = Examine(Subtree(pid));
  if (!subtree.empty() && subtree[0].is_shell && subtree[0].Catches(signal)) {
    // Freezes the shell, since a command that it started after our scan would
    // delay its trap.
    kill(pid, SIGSTOP);
    subtree = Examine(Subtree(pid));
  }
  if (!subtree.empty() && subtree[0].id.pid == pid) {
    SignalAndWake(order_.ForWorker(subtree, signal), signal);
  } else {
    kill(signal == SIGKILL ? -pid : pid, signal);
  }
  kill(-pid, SIGCONT);
}

void ProcessTree::Sweep(absl::Duration patience, absl::Duration grace,
                        OnSwept on_swept) {
  const absl::Time now = MonotonicNow();
  if (!sweeping()) {
    if (patience > absl::ZeroDuration()) patient_until_ = now + patience;
    remark_at_ = now + kQuietWait;
    scan_at_ = now + kRescan;
  } else if (patient_until_) {
    patient_until_ = std::min(*patient_until_, now + patience);
  }
  if (!sweeping() || now + grace < kill_at_) {
    steps_ = {};
    helpers_until_ = now + grace / 2;
    kill_at_ = now + grace;
    give_up_at_ = kill_at_ + kTimeToDie;
  }
  on_swept_ = std::move(on_swept);
  for (auto& [pid, child] : children_) {
    if (!child.stopped) Stop(pid, child, SIGTERM);
  }
  Reap();
}

void ProcessTree::KillAll() {
  for (auto& [pid, child] : children_) Stop(pid, child, SIGKILL);
  SignalAll(SIGKILL);
}

void ProcessTree::SetPaused(bool paused) {
  if (!std::exchange(paused_, paused) && !paused) return;
  SignalAll(paused ? SIGSTOP : SIGCONT);
}

void ProcessTree::SignalAll(int signal) {
  for (const ProcessInfo& process : Descendants(getpid(), ignored_)) {
    SignalProcess(process, signal);
  }
}

void ProcessTree::Reap() {
  int status = 0;
  pid_t pid = 0;
  while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
    proto::KeeperEvent::Exited exit;
    exit.set_pid(pid);
    exit.set_exit_code(WIFEXITED(status) ? WEXITSTATUS(status) : 0);
    exit.set_signal(WIFSIGNALED(status) ? WTERMSIG(status) : 0);
    exit.set_at_us(absl::ToUnixMicros(MonotonicNow()));
    if (pid == excluded_.pid) {
      ignored_.erase(std::exchange(excluded_, {}));
      on_excluded_exit_(exit);
      continue;
    }
    const auto child = children_.extract(pid);
    if (child.empty()) continue;
    exit.set_id(child.mapped().id);
    exit.set_was_stopped(child.mapped().stopped);
    exit.set_was_killed(child.mapped().killed);
    on_exit_(exit);
  }
  if (sweeping()) ContinueSweep();
}

// Orphans come to us, so without a child there is no descendant. A scan cannot
// miss a child, which stays in /proc until we reap it.
bool ProcessTree::HasMembers() const {
  if (!HasChildren()) return false;
  return ignored_.empty() || !children_.empty() ||
         !Descendants(getpid(), ignored_).empty();
}

void ProcessTree::ContinueSweep() {
  if (!HasMembers()) return FinishSweep("");
  if (paused_) return timer_.Start(kRescan);
  const absl::Time now = MonotonicNow();
  // A suspension or a pause does not use up the grace period.
  const absl::Duration gap = steps_.Note(now, kLongestStep);
  for (absl::Time* time : {&helpers_until_, &kill_at_, &give_up_at_})
    *time += gap;
  if (patient_until_) *patient_until_ += gap;
  if (now >= give_up_at_) return FinishSweep(GiveUpOnSurvivors());
  if (patient_until_) AwaitLeftovers(now);
  if (patient_until_) return;
  if (now >= kill_at_) {
    KillAll();
    return timer_.Start(kRescan);
  }
  // Not for the exit of each worker: that would cost the square of their
  // number.
  if (children_.empty() || now >= scan_at_) TerminateLeftovers(now);
  timer_.StartAt(std::min(scan_at_, kill_at_));
}

void ProcessTree::AwaitLeftovers(absl::Time now) {
  const absl::Time until = *patient_until_;
  if (now >= std::min(until, remark_at_)) {
    const std::string names = Name(Descendants(getpid(), ignored_));
    if (names.empty()) {
      // The last of them has just ended.
    } else if (now < until) {
      on_remark_(absl::StrFormat(
          "the workers have finished. Waiting up to %s for what they left "
          "running: %s.",
          Brief(until - now), names));
    } else {
      on_remark_(absl::StrFormat(
          "warning: killing what the workers left running: %s. Let them wait "
          "for it, or raise --shutdown-timeout.",
          names));
    }
    remark_at_ = absl::InfiniteFuture();
  }
  if (now >= until) return patient_until_.reset();
  timer_.StartAt(std::min({until, remark_at_, now + kLongestStep}));
}

void ProcessTree::TerminateLeftovers(absl::Time now) {
  scan_at_ = now + kRescan;
  SignalAndWake(order_.Leftovers(Examine(Descendants(getpid(), ignored_)),
                                 getpid(), helpers_until_, now),
                SIGTERM);
}

std::string ProcessTree::GiveUpOnSurvivors() {
  std::vector<ProcessInfo> survivors = Descendants(getpid(), ignored_);
  for (const ProcessInfo& process : survivors) ignored_.insert(process.id);
  // A zombie that is our own child has a thread that will not end.
  std::erase_if(survivors, [](const ProcessInfo& process) {
    return process.state == 'Z' && process.parent != getpid();
  });
  if (survivors.empty()) return "a process that /proc does not show";
  return absl::StrJoin(
      survivors, ", ", [](std::string* out, const ProcessInfo& process) {
        absl::StrAppendFormat(out, "pid %d (%s, state %c)", process.id.pid,
                              Printable(process.name), process.state);
      });
}

void ProcessTree::FinishSweep(const std::string& survivors) {
  timer_.Cancel();
  children_.clear();
  order_ = {};
  patient_until_.reset();
  std::exchange(on_swept_, nullptr)(survivors);
}

}  // namespace muster
