#include "common/slurm_step.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace muster {
namespace {

std::string ProcFile(const std::string& pid, const char* name) {
  std::ifstream file(absl::StrCat("/proc/", pid, "/", name));
  std::string text;
  std::getline(file, text, '\0');
  return text;
}

}  // namespace

bool InSlurmStep(const Environment& environment) {
  if (!Lookup(environment, "SLURM_STEP_NUM_NODES")) return false;
  const bool below_terminal = Lookup(environment, "SLURM_PTY_PORT").has_value();
  const std::string task = Lookup(environment, "SLURM_TASK_PID").value_or("0");
  const std::string stat = ProcFile(task, "stat");
  const std::vector<std::string> fields =
      absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ', absl::SkipEmpty());
  if (fields.size() < 5) return !below_terminal;
  const std::string& parent = fields[1];
  const bool has_terminal = fields[4] != "0";

  // Where /proc hides slurmstepd, the control group still names the step.
  if (absl::StrContains(ProcFile(parent, "cmdline"), ".batch]") ||
      absl::StrContains(ProcFile(task, "cgroup"), "/step_batch")) {
    return false;
  }
  return !below_terminal || !has_terminal || task == absl::StrCat(getpid());
}

absl::Time TimeToStopBeforeLimit(const Environment& environment,
                                 absl::Duration needed, absl::Time now) {
  int64_t seconds = 0;
  if (!absl::SimpleAtoi(Lookup(environment, "SLURM_JOB_END_TIME").value_or(""),
                        &seconds) ||
      absl::FromUnixSeconds(seconds) <= now) {
    return absl::InfiniteFuture();
  }
  const absl::Time limit = absl::FromUnixSeconds(seconds);
  return limit - std::min(needed, (limit - now) / 2);
}

}  // namespace muster
