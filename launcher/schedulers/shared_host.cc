#include "launcher/schedulers/shared_host.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/environment.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/schedulers/slurm/sibling_tasks.h"
#include "launcher/schedulers/slurm/slurm.h"

namespace muster {
namespace {

constexpr char kVisible[] = "CUDA_VISIBLE_DEVICES";

// Each meeting has its own name, or a fast copy would dial the last one's.
SlurmStep Meeting(const Copies& copies, const char* purpose) {
  return {.id = JobIdOf(copies.identity + HostName()) + purpose,
          .tasks_here = copies.count_here,
          .local_task_rank = copies.local_rank};
}

// A wrapper, or the starter, may have given each copy a GPU of its own.
void ShowGpusOfAll(const std::vector<std::string>& lists) {
  std::vector<std::string> all;
  for (const std::string& list : lists) {
    for (const auto gpu : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
      if (std::ranges::count(all, gpu) == 0) all.emplace_back(gpu);
    }
  }
  if (!all.empty()) setenv(kVisible, absl::StrJoin(all, ",").c_str(), 1);
}

}  // namespace

absl::Status MergeCopies(const Copies& copies, LaunchPlan& plan) {
  const auto apart = [&] {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the %d ranks that %s has on this host do not all run muster, or "
        "cannot reach each other. Start one on each host, or give "
        "--standalone.",
        copies.count_here, copies.starter));
  };
  // The comma tells a copy with no list from one that has not come.
  const auto lists = ExchangeWithSiblings(
      Meeting(copies, "-gpus"),
      Lookup(CurrentEnvironment(), kVisible).value_or("") + ",");
  if (!lists.ok() || std::ranges::count(*lists, "") > 0) return apart();
  if (copies.local_rank > 0) {
    if (!WaitForFirstTask(Meeting(copies, "-cpus")).ok()) return apart();
    _exit(0);
  }
  if (!GatherSiblingTasks(Meeting(copies, "-cpus")).ok()) return apart();
  ShowGpusOfAll(*lists);
  plan.placement.workers.SetDefault(
      {copies.count_here}, absl::StrCat("the ranks of ", copies.starter));
  return absl::OkStatus();
}

}  // namespace muster
