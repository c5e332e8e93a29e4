// What /proc says about processes.
#ifndef LAUNCHER_PROCESS_PROCESS_TABLE_H_
#define LAUNCHER_PROCESS_PROCESS_TABLE_H_

#include <sys/types.h>

#include <compare>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace muster {

// Unlike a pid alone, this is never reused.
struct ProcessId {
  pid_t pid = 0;
  uint64_t start_ticks = 0;

  auto operator<=>(const ProcessId&) const = default;
};

struct ProcessInfo {
  ProcessId id;
  pid_t parent = 0;
  pid_t group = 0;
  char state = '?';
  std::string name;
};

std::optional<ProcessInfo> ReadProcess(pid_t pid);
std::vector<pid_t> AllPids();

// Parents come before their children. Leaves out the `strangers` and all that
// descends from them. Empty if /proc belongs to another PID namespace.
std::vector<ProcessInfo> Descendants(pid_t root,
                                     const std::set<ProcessId>& strangers = {});

// Whether this process has any child, dead or alive. Much cheaper than a scan.
bool HasChildren();

// Does nothing if the pid has come to mean another process.
void SignalProcess(const ProcessId& id, int signal);

// How many processes the kernel has killed for lack of memory: in our cgroup,
// or on the machine where that cannot be told.
uint64_t OutOfMemoryKills();

}  // namespace muster

#endif  // LAUNCHER_PROCESS_PROCESS_TABLE_H_
