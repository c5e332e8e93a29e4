#include "launcher/schedulers/slurm/sibling_tasks.h"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <optional>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/abstract_address.h"
#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/base/files.h"
#include "launcher/runtime/net/local_sockets.h"

namespace muster {
namespace {

// Each task may first run a slow script, or start a container.
constexpr absl::Duration kGatherTime = absl::Seconds(30);
constexpr absl::Duration kRetryDelay = absl::Milliseconds(2);

using CpuMask = std::array<cpu_set_t, 8>;

// Several Slurm nodes can share a machine, hence the node rank.
AbstractAddress MeetingPoint(const SlurmStep& step) {
  return AbstractAddress(absl::StrFormat("muster-step-%d-%s-%d", getuid(),
                                         step.id, step.node_rank));
}

UniqueFd NewSocket() {
  return UniqueFd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
}

// Returns false for another user's process.
bool AddCpusOfPeer(int socket, CpuMask& cpus) {
  const std::optional<ucred> peer = PeerOf(socket);
  if (!peer || peer->uid != getuid()) return false;
  CpuMask theirs{};
  sched_getaffinity(peer->pid, sizeof theirs, theirs.data());
  CPU_OR_S(sizeof cpus, cpus.data(), cpus.data(), theirs.data());
  return true;
}

}  // namespace

absl::Status GatherSiblingTasks(const SlurmStep& step) {
  const AbstractAddress address = MeetingPoint(step);
  const UniqueFd listener = NewSocket();
  if (bind(listener.get(), address.get(), address.size()) != 0 ||
      listen(listener.get(), INT_MAX) != 0) {
    return absl::UnavailableError(
        "cannot meet the step's other tasks on this node: " + ErrorText(errno));
  }
  CpuMask cpus{};
  sched_getaffinity(0, sizeof cpus, cpus.data());
  const absl::Time deadline = MonotonicNow() + kGatherTime;
  int present = 1;
  while (present < step.tasks_here) {
    pollfd arrival{.fd = listener.get(), .events = POLLIN};
    const auto left = absl::ToInt64Milliseconds(deadline - MonotonicNow());
    if (left <= 0 || poll(&arrival, 1, static_cast<int>(left)) <= 0) break;
    UniqueFd sibling(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!AddCpusOfPeer(sibling.get(), cpus)) continue;
    sibling.Release();  // Our exit closes it.
    ++present;
  }
  sched_setaffinity(0, sizeof cpus, cpus.data());
  if (present == step.tasks_here) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrFormat(
      "only %d of the step's %d tasks on this node run muster, so the workers "
      "may lack the others' CPUs. Use --ntasks-per-node=1.",
      present, step.tasks_here));
}

absl::Status WaitForFirstTask(const SlurmStep& step) {
  const AbstractAddress address = MeetingPoint(step);
  const absl::Time deadline = MonotonicNow() + kGatherTime;
  const UniqueFd first = NewSocket();
  while (connect(first.get(), address.get(), address.size()) != 0) {
    if (MonotonicNow() > deadline) {
      return absl::DeadlineExceededError(absl::StrFormat(
          "task %d of the step cannot reach the first task of its node, which "
          "starts the workers. Use --ntasks-per-node=1.",
          step.task_rank));
    }
    absl::SleepFor(kRetryDelay);
  }
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  char byte = 0;
  recv(first.get(), &byte, 1, 0);
  return absl::OkStatus();
}

}  // namespace muster
