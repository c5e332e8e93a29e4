#include "launcher/schedulers/slurm/sibling_tasks.h"

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/abstract_address.h"
#include "common/status_macros.h"
#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/base/files.h"
#include "launcher/runtime/net/local_sockets.h"

namespace muster {
namespace {

// Each task may first run a slow script, or start a container.
constexpr absl::Duration kGatherTime = absl::Seconds(30);
constexpr absl::Duration kRetryDelay = absl::Milliseconds(2);
constexpr size_t kLongestMessage = 128 << 10;
constexpr char kVisible[] = "CUDA_VISIBLE_DEVICES";

using CpuMask = std::array<cpu_set_t, 8>;

// Several Slurm nodes can share a machine, hence the node rank.
AbstractAddress MeetingPoint(const SlurmStep& step) {
  return AbstractAddress(absl::StrFormat("muster-step-%d-%s-%d", getuid(),
                                         step.id, step.node_rank));
}

UniqueFd NewSocket() {
  return UniqueFd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
}

bool IsReadableBy(int socket, absl::Time deadline) {
  pollfd arrival{.fd = socket, .events = POLLIN};
  const auto left = absl::ToInt64Milliseconds(deadline - MonotonicNow());
  return left > 0 && poll(&arrival, 1, static_cast<int>(left)) > 0;
}

// Empty if no message comes.
std::string Receive(int socket) {
  if (!IsReadableBy(socket, MonotonicNow() + 2 * kGatherTime)) return "";
  std::string message(kLongestMessage, '\0');
  message.resize(
      std::max<ssize_t>(recv(socket, message.data(), message.size(), 0), 0));
  return message;
}

void Send(int socket, const std::string& message) {
  send(socket, message.data(), message.size(), MSG_NOSIGNAL);
}

// The other tasks that come in time.
absl::StatusOr<std::vector<UniqueFd>> AcceptSiblings(const SlurmStep& step) {
  const AbstractAddress address = MeetingPoint(step);
  const UniqueFd listener = NewSocket();
  if (bind(listener.get(), address.get(), address.size()) != 0 ||
      listen(listener.get(), INT_MAX) != 0) {
    return absl::UnavailableError(
        "cannot meet the step's other tasks on this node: " + ErrorText(errno));
  }
  const absl::Time deadline = MonotonicNow() + kGatherTime;
  std::vector<UniqueFd> siblings;
  while (std::ssize(siblings) + 1 < step.tasks_here &&
         IsReadableBy(listener.get(), deadline)) {
    UniqueFd sibling(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    const std::optional<ucred> peer = PeerOf(sibling.get());
    if (peer && peer->uid == getuid()) siblings.push_back(std::move(sibling));
  }
  return siblings;
}

absl::StatusOr<UniqueFd> DialFirstTask(const SlurmStep& step) {
  const AbstractAddress address = MeetingPoint(step);
  const absl::Time deadline = MonotonicNow() + kGatherTime;
  UniqueFd first = NewSocket();
  while (connect(first.get(), address.get(), address.size()) != 0) {
    if (MonotonicNow() > deadline) {
      return absl::DeadlineExceededError(absl::StrFormat(
          "task %d of the step cannot reach the first task of its node. Use "
          "--ntasks-per-node=1.",
          step.task_rank));
    }
    absl::SleepFor(kRetryDelay);
  }
  return first;
}

absl::Status LendToFirstTask(const SlurmStep& step, const std::string& line) {
  ASSIGN_OR_RETURN(const UniqueFd first, DialFirstTask(step));
  Send(first.get(), line);
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  char byte = 0;
  recv(first.get(), &byte, 1, 0);
  _exit(0);
}

// A wrapper, or the starter, may have given each task a GPU of its own.
void ShowGpusOfAll(const std::map<int, std::string>& lists) {
  std::vector<std::string> all;
  for (const auto& [task, list] : lists) {
    for (const auto gpu : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
      if (std::ranges::count(all, gpu) == 0) all.emplace_back(gpu);
    }
  }
  if (!all.empty()) setenv(kVisible, absl::StrJoin(all, ",").c_str(), 1);
}

}  // namespace

absl::Status MergeSiblingTasks(const SlurmStep& step,
                               const std::vector<std::string>& command) {
  const std::string gpus = Lookup(CurrentEnvironment(), kVisible).value_or("");
  const std::string hash =
      absl::StrCat(std::hash<std::string>()(absl::StrJoin(command, "\n")));
  if (step.local_task_rank > 0) {
    return LendToFirstTask(
        step, absl::StrCat(step.local_task_rank, " ", hash, " ", gpus));
  }
  ASSIGN_OR_RETURN(std::vector<UniqueFd> siblings, AcceptSiblings(step));
  std::map<int, std::string> lists = {{0, gpus}};
  CpuMask cpus{};
  sched_getaffinity(0, sizeof cpus, cpus.data());
  for (UniqueFd& sibling : siblings) {
    const std::vector<std::string> words =
        absl::StrSplit(Receive(sibling.get()), absl::MaxSplits(' ', 2));
    int task = 0;
    if (words.size() < 3 || !absl::SimpleAtoi(words[0], &task)) continue;
    if (words[1] != hash) {
      return absl::InvalidArgumentError(
          "the tasks on this host have different commands, but would become "
          "one "
          "node that runs the first one's. Give them the same, or give "
          "--standalone for a job in each.");
    }
    lists[task] = words[2];
    CpuMask theirs{};
    // Our exit closes the socket.
    if (const std::optional<ucred> peer = PeerOf(sibling.Release()))
      sched_getaffinity(peer->pid, sizeof theirs, theirs.data());
    CPU_OR_S(sizeof cpus, cpus.data(), cpus.data(), theirs.data());
  }
  sched_setaffinity(0, sizeof cpus, cpus.data());
  ShowGpusOfAll(lists);
  if (std::ssize(lists) == step.tasks_here) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrFormat(
      "only %d of the step's %d tasks on this node run muster, so the workers "
      "may lack the others' CPUs. Use --ntasks-per-node=1.",
      lists.size(), step.tasks_here));
}

absl::StatusOr<std::vector<std::string>> ExchangeWithSiblings(
    const SlurmStep& step, const std::string& line) {
  std::vector<std::string> lines(step.tasks_here);
  if (step.local_task_rank > 0) {
    ASSIGN_OR_RETURN(const UniqueFd first, DialFirstTask(step));
    Send(first.get(), absl::StrCat(step.local_task_rank, " ", line));
    lines = absl::StrSplit(Receive(first.get()), '\n');
    if (std::ssize(lines) == step.tasks_here) return lines;
    return absl::UnavailableError(
        "the first task of this node did not answer. Use --ntasks-per-node=1.");
  }
  ASSIGN_OR_RETURN(const std::vector<UniqueFd> siblings, AcceptSiblings(step));
  lines[0] = line;
  for (const UniqueFd& sibling : siblings) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(Receive(sibling.get()), absl::MaxSplits(' ', 1));
    if (size_t rank = 0;
        absl::SimpleAtoi(parts.first, &rank) && rank < lines.size())
      lines[rank] = parts.second;
  }
  for (const UniqueFd& sibling : siblings)
    Send(sibling.get(), absl::StrJoin(lines, "\n"));
  return lines;
}

}  // namespace muster
