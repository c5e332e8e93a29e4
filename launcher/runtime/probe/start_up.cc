#include "launcher/runtime/probe/start_up.h"

#include <sys/stat.h>
#include <unistd.h>

#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "launcher/base/files.h"
#include "launcher/runtime/process/process_table.h"

namespace muster {
namespace {

// In /proc/PID/stat, counted from the state, which follows the name.
constexpr size_t kMajorFaults = 9;
constexpr size_t kUserTicks = 11;
constexpr size_t kSystemTicks = 12;
constexpr size_t kResidentPages = 21;
// An import that only polls for something uses a tick now and then.
constexpr uint64_t kTicksOfWork = 5;

}  // namespace

void WatchImports(const std::string& scratch) {
  if (!scratch.empty()) mkdir((scratch + "/imports").c_str(), 0700);
}

StartUpProgress ReadStartUpProgress(pid_t pid, bool is_importing,
                                    const std::string& scratch) {
  StartUpProgress progress;
  for (const ProcessInfo& process : Subtree(pid)) {
    const std::string line = ReadFile(process.folder + "/stat").value_or("");
    const std::vector<std::string> fields = absl::StrSplit(
        line.substr(line.rfind(')') + 1), ' ', absl::SkipEmpty());
    const auto field = [&](size_t index) {
      uint64_t value = 0;
      return index < fields.size() && absl::SimpleAtoi(fields[index], &value)
                 ? value
                 : 0;
    };
    progress.resident_bytes += field(kResidentPages) * getpagesize();

    struct stat mark{};
    const std::string path = absl::StrCat(scratch, "/imports/", process.id.pid);
    if (!scratch.empty() && stat(path.c_str(), &mark) == 0)
      progress.import_work += mark.st_mtim.tv_sec + mark.st_mtim.tv_nsec;
    if (!is_importing && mark.st_size == 0) continue;
    progress.import_work +=
        field(kMajorFaults) +
        (field(kUserTicks) + field(kSystemTicks)) / kTicksOfWork;
  }
  return progress;
}

}  // namespace muster
