// What /proc says about processes.
#ifndef LAUNCHER_RUNTIME_PROCESS_PROCESS_TABLE_H_
#define LAUNCHER_RUNTIME_PROCESS_PROCESS_TABLE_H_

#include <sys/types.h>

#include <compare>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace muster {

// Unlike a pid alone, this is never reused.
struct ProcessId {
  pid_t pid = 0;
  uint64_t start_ticks = 0;

  auto operator<=>(const ProcessId&) const = default;
};

struct ProcessInfo {
  bool Catches(int signal) const {
    return (caught_signals >> (signal - 1) & 1) != 0;
  }
  bool Ignores(int signal) const {
    return (ignored_signals >> (signal - 1) & 1) != 0;
  }

  ProcessId id;
  pid_t parent = 0;
  pid_t session = 0;
  char state = '?';
  uint64_t caught_signals = 0;
  uint64_t ignored_signals = 0;
  std::string name;
  std::string folder;  // in /proc
};

// Its pids are those of the namespace that /proc belongs to.
std::optional<ProcessInfo> ReadProcess(const std::string& folder);

// As many of a folder's entries as can be read: one in /proc may vanish at any
// time.
std::vector<std::filesystem::path> ListFolder(const std::string& folder);
// The rest of the first line that starts with `name`, as in "pos:\t17".
absl::string_view ProcField(absl::string_view text, absl::string_view name);

// Where /proc is that of an outer PID namespace, only our descendants, with
// their pids as we know them.
std::vector<ProcessInfo> AllProcesses();

// Parents come before their children. Leaves out the `ignored` processes and
// all that descends from them.
std::vector<ProcessInfo> Descendants(pid_t root,
                                     const std::set<ProcessId>& ignored = {});

// One of this process's descendants, and then its own descendants.
std::vector<ProcessInfo> Subtree(pid_t pid);

// The name of the file that it runs. A script's process has the script's name,
// but its interpreter's program.
std::string ProgramOf(const ProcessInfo& process);
bool IsShell(const ProcessInfo& process);

// The child that `pid` only waits for, if it is a shell or a like wrapper.
const ProcessInfo* WrappedBy(pid_t pid,
                             const std::vector<ProcessInfo>& processes);

// `targets` are as the links in /proc/PID/fd name them.
bool HoldsAny(const ProcessInfo& process, const std::set<std::string>& targets);
// Whether its stdin is a pipe other than our own, or may be about to be.
bool MayBeFilter(const ProcessInfo& process);

// Whether this process has any child, dead or alive. Much cheaper than a scan.
bool HasChildren();

// Does nothing if the pid has come to mean another process.
void SignalProcess(const ProcessInfo& process, int signal);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_PROCESS_PROCESS_TABLE_H_
