#include "launcher/process/process_table.h"

#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/unique_fd.h"
#include "launcher/process/files.h"

namespace muster {
namespace {

std::optional<uint64_t> ReadOomCounter(const std::string& path) {
  const std::string text = ReadFile(path).value_or("");
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    uint64_t count = 0;
    if (absl::ConsumePrefix(&line, "oom_kill ") &&
        absl::SimpleAtoi(line, &count)) {
      return count;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<ProcessInfo> ReadProcess(pid_t pid) {
  const std::string stat =
      ReadFile(absl::StrCat("/proc/", pid, "/stat")).value_or("");
  // The name may hold spaces and parentheses of its own.
  const size_t name_begin = stat.find('(');
  const size_t name_end = stat.rfind(") ");
  if (name_end == std::string::npos) return std::nullopt;
  const std::vector<absl::string_view> fields =
      absl::StrSplit(absl::string_view(stat).substr(name_end + 2), ' ');
  ProcessInfo info{
      .id = {.pid = pid},
      .name = stat.substr(name_begin + 1, name_end - name_begin - 1)};
  if (fields.size() < 20 || !absl::SimpleAtoi(fields[1], &info.parent) ||
      !absl::SimpleAtoi(fields[2], &info.group) ||
      !absl::SimpleAtoi(fields[19], &info.id.start_ticks)) {
    return std::nullopt;
  }
  info.state = fields[0][0];
  return info;
}

std::vector<pid_t> AllPids() {
  std::vector<pid_t> pids;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end;
       entry != end; entry.increment(error)) {
    pid_t pid = 0;
    if (absl::SimpleAtoi(entry->path().filename().native(), &pid)) {
      pids.push_back(pid);
    }
  }
  return pids;
}

std::vector<ProcessInfo> Descendants(pid_t root,
                                     const std::set<ProcessId>& strangers) {
  std::error_code error;
  if (std::filesystem::read_symlink("/proc/self", error) !=
      absl::StrCat(getpid())) {
    return {};
  }
  std::multimap<pid_t, ProcessInfo> by_parent;
  for (const pid_t pid : AllPids()) {
    const std::optional<ProcessInfo> info = ReadProcess(pid);
    if (info && !strangers.contains(info->id)) {
      by_parent.emplace(info->parent, *info);
    }
  }
  std::vector<ProcessInfo> found;
  const auto add_children = [&](pid_t parent) {
    while (auto child = by_parent.extract(parent)) {
      found.push_back(std::move(child.mapped()));
    }
  };
  add_children(root);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows as we go.
  for (size_t i = 0; i < found.size(); ++i) add_children(found[i].id.pid);
  return found;
}

bool HasChildren() {
  siginfo_t info{};
  return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

void SignalProcess(const ProcessId& id, int signal) {
  // The descriptor pins the process, so the check after it is conclusive.
  const UniqueFd pidfd(static_cast<int>(syscall(SYS_pidfd_open, id.pid, 0)));
  const std::optional<ProcessInfo> now = ReadProcess(id.pid);
  if (!now || now->id != id) return;
  if (pidfd.valid()) {
    syscall(SYS_pidfd_send_signal, pidfd.get(), signal, nullptr, 0);
  } else {
    kill(id.pid, signal);
  }
}

uint64_t OutOfMemoryKills() {
  const std::string groups = ReadFile("/proc/self/cgroup").value_or("");
  for (const absl::string_view line : absl::StrSplit(groups, '\n')) {
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    std::optional<uint64_t> count;
    if (fields[1].empty()) {
      count = ReadOomCounter("/sys/fs/cgroup" + fields[2] + "/memory.events");
    } else if (absl::StrContains(fields[1], "memory")) {
      count = ReadOomCounter("/sys/fs/cgroup/memory" + fields[2] +
                             "/memory.oom_control");
    }
    if (count) return *count;
  }
  return ReadOomCounter("/proc/vmstat").value_or(0);
}

}  // namespace muster
