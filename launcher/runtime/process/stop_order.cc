#include "launcher/runtime/process/stop_order.h"

#include <algorithm>
#include <csignal>

namespace muster {
namespace {

// A filter ends by itself after the last of its input.
constexpr absl::Duration kTimeToDrain = absl::Seconds(1);

// A signal would end a filter such as tee at once, and lose what a worker
// prints while it saves.
bool MustDrain(const JobProcess& process) {
  return process.is_filter && !process.Catches(SIGTERM);
}

// That is how a shell starts a command with &.
bool InBackground(const JobProcess& process) {
  return process.Ignores(SIGINT) && process.Ignores(SIGQUIT);
}

}  // namespace

std::vector<ProcessInfo> StopOrder::ForWorker(
    const std::vector<JobProcess>& subtree, int signal) {
  std::vector<ProcessInfo> targets;
  if (subtree.empty()) return targets;
  told_.insert(subtree.front().id);
  Tell(subtree.front(), subtree, signal, targets);
  for (const ProcessInfo& target : targets) {
    if (told_.contains(target.id)) workers_.insert(target.id);
  }
  return targets;
}

// A shell passes no signal on, and runs its trap only after the command in the
// foreground has ended. So that command is told as well.
void StopOrder::Tell(const JobProcess& process,
                     const std::vector<JobProcess>& all, int signal,
                     std::vector<ProcessInfo>& targets) {
  if (process.is_timeout) {
    const auto child =
        std::ranges::find(all, process.id.pid, &JobProcess::parent);
    if (child != all.end()) {
      told_.insert(process.id);
      return Tell(*child, all, signal, targets);
    }
  }
  targets.push_back(process);
  if (signal == SIGTERM || !process.Ignores(signal)) told_.insert(process.id);
  if (!process.is_shell && !process.Ignores(signal)) return;
  for (const JobProcess& child : all) {
    if (child.parent != process.id.pid || told_.contains(child.id)) continue;
    if (process.Catches(signal) && InBackground(child)) continue;
    if (MustDrain(child)) {
      filters_.try_emplace(child.id, absl::InfiniteFuture());
    } else {
      Tell(child, all, signal, targets);
    }
  }
}

std::vector<ProcessInfo> StopOrder::Leftovers(
    const std::vector<JobProcess>& processes, pid_t keeper,
    absl::Time helpers_until, absl::Time now) {
  std::set<pid_t> saving;   // sessions whose worker is still there
  std::set<pid_t> feeding;  // sessions in which a filter may get more input
  for (const JobProcess& process : processes) {
    const bool is_worker = workers_.contains(process.id);
    if (is_worker) saving.insert(process.session);
    if (!process.is_shell &&
        (told_.contains(process.id) || !MustDrain(process)))
      feeding.insert(process.session);
  }

  std::vector<ProcessInfo> targets;
  for (const JobProcess& process : processes) {
    const bool is_due =
        process.parent == keeper || filters_.contains(process.id);
    if (!is_due || told_.contains(process.id)) continue;
    if (MustDrain(process)) {
      absl::Time& unfed_at =
          filters_.try_emplace(process.id, now).first->second;
      unfed_at = feeding.contains(process.session) ? absl::InfiniteFuture()
                                                   : std::min(unfed_at, now);
      if (now < unfed_at + kTimeToDrain) continue;
    } else if (now < helpers_until) {
      // A daemon has a session of its own, and may be serving any worker.
      if (sessions_.contains(process.session) ? saving.contains(process.session)
                                              : !saving.empty()) {
        continue;
      }
    }
    Tell(process, processes, SIGTERM, targets);
  }
  return targets;
}

}  // namespace muster
