#include "launcher/runtime/process/process_table.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/unique_fd.h"
#include "launcher/base/files.h"
#include "launcher/runtime/process/system_calls.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

std::vector<ProcessInfo> Below(pid_t root, const std::vector<ProcessInfo>& all,
                               const std::set<ProcessId>& ignored) {
  std::multimap<pid_t, ProcessInfo> by_parent;
  for (const ProcessInfo& process : all) {
    if (!ignored.contains(process.id))
      by_parent.emplace(process.parent, process);
  }
  std::vector<ProcessInfo> found;
  const auto add_children = [&](pid_t parent) {
    const auto [first, last] = by_parent.equal_range(parent);
    for (auto child = first; child != last; ++child)
      found.push_back(child->second);
    by_parent.erase(first, last);
  };
  add_children(root);
  for (size_t i = 0; i < found.size(); ++i) add_children(found[i].id.pid);
  return found;
}

// A process's pid or session in each namespace, from that of /proc inwards.
std::vector<pid_t> ByNamespace(const std::string& folder,
                               absl::string_view key) {
  std::vector<pid_t> ids;
  const std::string status = ReadFile(folder + "/status").value_or("");
  for (const absl::string_view id :
       absl::StrSplit(ProcField(status, key), '\t')) {
    if (pid_t pid = 0; absl::SimpleAtoi(id, &pid)) ids.push_back(pid);
  }
  return ids;
}

// Keeps our own descendants only: a pid at our depth in a sibling namespace
// would name some other process here.
std::vector<ProcessInfo> Translate(const std::vector<ProcessInfo>& outer,
                                   const std::vector<pid_t>& own_pids) {
  const size_t depth = own_pids.size() - 1;
  std::map<pid_t, pid_t> inner_pids = {{own_pids.front(), own_pids.back()}};
  std::vector<ProcessInfo> inner;
  for (ProcessInfo process : Below(own_pids.front(), outer, {})) {
    const std::vector<pid_t> pids = ByNamespace(process.folder, "NSpid:");
    const std::vector<pid_t> sessions = ByNamespace(process.folder, "NSsid:");
    if (std::min(pids.size(), sessions.size()) <= depth) continue;
    process.id.pid = inner_pids[pids.front()] = pids[depth];
    process.parent = inner_pids[process.parent];
    process.session = sessions[depth];
    inner.push_back(std::move(process));
  }
  return inner;
}

// Whether /proc lists each process's children. If so, a search costs the same
// however many other processes the machine has.
bool ProcListsChildren() {
  static const bool lists = [] {
    const std::string own = std::to_string(getpid());
    return ByNamespace("/proc/self", "NSpid:").size() == 1 &&
           ReadFile("/proc/self/task/" + own + "/children").has_value();
  }();
  return lists;
}

void AddChildren(pid_t parent, const std::set<ProcessId>& ignored,
                 std::vector<ProcessInfo>& found) {
  for (const fs::path& task :
       ListFolder("/proc/" + std::to_string(parent) + "/task")) {
    const std::string list = ReadFile(task / "children").value_or("");
    for (const absl::string_view pid :
         absl::StrSplit(list, ' ', absl::SkipEmpty())) {
      auto child = ReadProcess("/proc/" + std::string(pid));
      if (child && child->parent == parent && !ignored.contains(child->id)) {
        found.push_back(*std::move(child));
      }
    }
  }
}

bool ReadsFromPipe(const ProcessInfo& process) {
  std::error_code error;
  const std::string input = fs::read_symlink(process.folder + "/fd/0", error);
  return input.starts_with("pipe:") &&
         input != fs::read_symlink("/proc/self/fd/0", error);
}

}  // namespace

std::optional<ProcessInfo> ReadProcess(const std::string& folder) {
  const std::string stat = ReadFile(folder + "/stat").value_or("");
  // The name may hold spaces and parentheses of its own.
  const size_t name_begin = stat.find(" (");
  const size_t name_end = stat.rfind(") ");
  if (name_end == std::string::npos) return std::nullopt;
  const std::vector<absl::string_view> fields =
      absl::StrSplit(absl::string_view(stat).substr(name_end + 2), ' ');
  ProcessInfo info{
      .name = stat.substr(name_begin + 2, name_end - name_begin - 2),
      .folder = folder};
  if (fields.size() < 32 ||
      !absl::SimpleAtoi(fields[31], &info.caught_signals) ||
      !absl::SimpleAtoi(fields[30], &info.ignored_signals) ||
      !absl::SimpleAtoi(stat.substr(0, name_begin), &info.id.pid) ||
      !absl::SimpleAtoi(fields[1], &info.parent) ||
      !absl::SimpleAtoi(fields[3], &info.session) ||
      !absl::SimpleAtoi(fields[19], &info.id.start_ticks)) {
    return std::nullopt;
  }
  info.state = fields[0][0];
  return info;
}

std::vector<fs::path> ListFolder(const std::string& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  return entries;
}

absl::string_view ProcField(absl::string_view text, absl::string_view name) {
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    if (absl::ConsumePrefix(&line, name)) return line;
  }
  return "";
}

std::vector<ProcessInfo> AllProcesses() {
  std::vector<ProcessInfo> processes;
  for (const fs::path& entry : ListFolder("/proc")) {
    if (!absl::ascii_isdigit(entry.filename().native()[0])) continue;
    if (auto process = ReadProcess(entry)) {
      processes.push_back(*std::move(process));
    }
  }
  const std::vector<pid_t> own_pids = ByNamespace("/proc/self", "NSpid:");
  return own_pids.size() > 1 ? Translate(processes, own_pids) : processes;
}

std::vector<ProcessInfo> Descendants(pid_t root,
                                     const std::set<ProcessId>& ignored) {
  if (ProcListsChildren()) {
    std::vector<ProcessInfo> found;
    AddChildren(root, ignored, found);
    for (size_t i = 0; i < found.size(); ++i) {
      AddChildren(found[i].id.pid, ignored, found);
    }
    return found;
  }
  // Without an entry for us, /proc is about other processes altogether.
  if (!ReadProcess("/proc/self")) return {};
  return Below(root, AllProcesses(), ignored);
}

std::vector<ProcessInfo> Subtree(pid_t pid) {
  std::optional<ProcessInfo> root;
  if (ProcListsChildren()) {
    root = ReadProcess("/proc/" + std::to_string(pid));
  } else {
    for (const ProcessInfo& process : Descendants(getpid())) {
      if (process.id.pid == pid) root = process;
    }
  }
  if (!root) return {};
  std::vector<ProcessInfo> found = Descendants(pid);
  found.insert(found.begin(), *std::move(root));
  return found;
}

std::string ProgramOf(const ProcessInfo& process) {
  std::error_code error;
  return fs::read_symlink(process.folder + "/exe", error).filename();
}

bool IsShell(const ProcessInfo& process) {
  const std::set<std::string> shells = {"bash",  "busybox", "dash", "ksh",
                                        "ksh93", "sh",      "zsh"};
  return shells.contains(ProgramOf(process));
}

const ProcessInfo* WrappedBy(pid_t pid,
                             const std::vector<ProcessInfo>& processes) {
  const bool is_wrapper =
      std::ranges::any_of(processes, [&](const ProcessInfo& p) {
        return p.id.pid == pid && (p.name == "uv" || IsShell(p));
      });
  if (!is_wrapper) return nullptr;
  // The latest is the one in the foreground, unless it is a filter.
  const auto child = std::find_if(processes.rbegin(), processes.rend(),
                                  [pid](const ProcessInfo& p) {
                                    return p.parent == pid && !ReadsFromPipe(p);
                                  });
  return child == processes.rend() ? nullptr : &*child;
}

bool HoldsAny(const ProcessInfo& process,
              const std::set<std::string>& targets) {
  return std::ranges::any_of(
      ListFolder(process.folder + "/fd"), [&](const fs::path& fd) {
        std::error_code closed;
        return targets.contains(fs::read_symlink(fd, closed));
      });
}

bool MayBeFilter(const ProcessInfo& process) {
  std::error_code error;
  // One that has had no time to run yet holds its pipe under another number.
  for (fs::directory_iterator fd(process.folder + "/fd", error);
       process.state != 'S' && fd != fs::directory_iterator();
       fd.increment(error)) {
    const bool for_reading = (fd->symlink_status(error).permissions() &
                              fs::perms::owner_read) != fs::perms::none;
    if (for_reading && fd->path().filename() != "0" &&
        fs::read_symlink(*fd, error).string().starts_with("pipe:")) {
      return true;
    }
  }
  return ReadsFromPipe(process);
}

bool HasChildren() {
  siginfo_t info{};
  return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

void SignalProcess(const ProcessInfo& process, int signal) {
  const ProcessId& id = process.id;
  // The descriptor pins the process, so the check after it is conclusive.
  const UniqueFd pidfd(static_cast<int>(syscall(SYS_pidfd_open, id.pid, 0)));
  const std::optional<ProcessInfo> now = ReadProcess(process.folder);
  if (!now || now->id.start_ticks != id.start_ticks) return;
  if (pidfd.valid()) {
    syscall(SYS_pidfd_send_signal, pidfd.get(), signal, nullptr, 0);
  } else {
    kill(id.pid, signal);
  }
}

}  // namespace muster
