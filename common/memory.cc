#include "common/memory.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace muster {
namespace {

constexpr uint64_t kKilobyte = 1024;

// The number after `key` at the start of a line, or with no key, the first.
std::optional<uint64_t> ReadNumber(const std::string& path,
                                   const std::string& key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    const size_t index = key.empty() ? 0 : 1;
    if (uint64_t number = 0; words.size() > index &&
                             (key.empty() || words[0] == key) &&
                             absl::SimpleAtoi(words[index], &number)) {
      return number;
    }
  }
  return std::nullopt;
}

struct Cgroup {
  std::string mount;
  std::filesystem::path path;
  bool is_v2 = false;
};

// Those of this process that may control its memory.
std::vector<Cgroup> OwnCgroups(const std::string& root) {
  std::vector<Cgroup> groups;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    if (fields[1].empty()) {
      groups.push_back({root + "/sys/fs/cgroup", fields[2], true});
    } else if (absl::StrContains(fields[1], "memory")) {
      groups.push_back({root + "/sys/fs/cgroup/memory", fields[2], false});
    }
  }
  return groups;
}

std::optional<uint64_t> LeftIn(const std::string& folder, bool is_v2) {
  const auto read = [&](const char* name, const std::string& key = "") {
    return ReadNumber(absl::StrCat(folder, "/memory.", name), key);
  };
  const std::optional<uint64_t> limit = read(is_v2 ? "max" : "limit_in_bytes");
  if (!limit) return std::nullopt;
  const std::string total = is_v2 ? "" : "total_";
  const uint64_t files = read("stat", total + "active_file").value_or(0) +
                         read("stat", total + "inactive_file").value_or(0);
  const uint64_t used = read(is_v2 ? "current" : "usage_in_bytes").value_or(0);
  return *limit - std::min(*limit, used - std::min(used, files));
}

}  // namespace

uint64_t AvailableMemory(const std::string& root) {
  const auto machine = ReadNumber(root + "/proc/meminfo", "MemAvailable:");
  uint64_t least =
      machine ? *machine * kKilobyte : std::numeric_limits<int64_t>::max();
  for (auto [mount, path, is_v2] : OwnCgroups(root)) {
    // In a container, only the top of the path may exist.
    for (bool more = true; more; path = path.parent_path()) {
      least =
          std::min(least, LeftIn(mount + path.string(), is_v2).value_or(least));
      more = path.has_relative_path();
    }
  }
  return least;
}

uint64_t TransientMemory(pid_t pid) {
  const std::string status = absl::StrCat("/proc/", pid, "/status");
  const uint64_t peak = ReadNumber(status, "VmHWM:").value_or(0);
  const uint64_t now = ReadNumber(status, "VmRSS:").value_or(peak);
  return (peak - std::min(peak, now)) * kKilobyte;
}

uint64_t OutOfMemoryKills() {
  for (const auto& [mount, path, is_v2] : OwnCgroups("")) {
    const char* file = is_v2 ? "/memory.events" : "/memory.oom_control";
    if (const auto count = ReadNumber(mount + path.string() + file, "oom_kill"))
      return *count;
  }
  return ReadNumber("/proc/vmstat", "oom_kill").value_or(0);
}

}  // namespace muster
