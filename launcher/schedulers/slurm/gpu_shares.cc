#include "launcher/schedulers/slurm/gpu_shares.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "launcher/base/child_output.h"
#include "launcher/runtime/devices/gpus.h"
#include "launcher/schedulers/slurm/sibling_tasks.h"

namespace muster {
namespace {

constexpr char kVisible[] = "CUDA_VISIBLE_DEVICES";

// By UUID: under a device cgroup, every task numbers its own GPUs from 0. A
// child asks, since NVML leaves a thread.
std::string IdentifyVisibleGpus(const Environment& environment) {
  const std::string uuids = OutputOfChild([&] {
    std::vector<std::string> found;
    for (const Gpu& gpu : VisibleGpus(environment).value_or(std::vector<Gpu>()))
      found.push_back(gpu.uuid);
    return absl::StrJoin(found, ",");
  });
  return uuids.empty() ? Lookup(environment, kVisible).value_or("") : uuids;
}

}  // namespace

std::vector<std::vector<size_t>> DivideGpus(
    const std::vector<std::vector<std::string>>& seen_by_task) {
  struct View {
    size_t task;
    size_t position;
  };
  std::map<std::string, size_t> numbers;
  std::vector<std::vector<View>> views;  // of each GPU
  for (size_t task = 0; task < seen_by_task.size(); ++task) {
    for (size_t at = 0; at < seen_by_task[task].size(); ++at) {
      const auto [entry, is_new] =
          numbers.try_emplace(seen_by_task[task][at], views.size());
      if (is_new) views.emplace_back();
      views[entry->second].push_back({task, at});
    }
  }
  // Those that few tasks see leave the least choice, and so go first.
  std::ranges::stable_sort(views, {}, &std::vector<View>::size);
  std::vector<std::vector<size_t>> shares(seen_by_task.size());
  for (const std::vector<View>& gpu : views) {
    const View& view = std::ranges::min(
        gpu, {}, [&](const View& each) { return shares[each.task].size(); });
    shares[view.task].push_back(view.position);
  }
  size_t turn = 0;
  for (size_t task = 0; task < shares.size(); ++task) {
    if (shares[task].empty() && !seen_by_task[task].empty())
      shares[task] = {turn++ % seen_by_task[task].size()};
    std::ranges::sort(shares[task]);
  }
  return shares;
}

int TakeShareOfGpus(const SlurmStep& step, const Environment& environment,
                    LaunchPlan& plan) {
  const auto lists =
      ExchangeWithSiblings(step, IdentifyVisibleGpus(environment));
  if (!lists.ok()) {
    plan.remarks.push_back(absl::StrCat("warning: ", lists.status().message()));
    return step.gpus;
  }
  std::vector<std::vector<std::string>> seen;
  for (const std::string& list : *lists)
    seen.emplace_back(absl::StrSplit(list, ',', absl::SkipWhitespace()));
  const size_t all = seen[step.local_task_rank].size();
  const std::vector<size_t> share = DivideGpus(seen)[step.local_task_rank];
  // A given number of workers may need all that the task sees.
  const int asked = plan.placement.workers.value_or({}).number;
  if (share.size() == all || std::cmp_greater(asked, share.size()))
    return step.gpus;

  const std::vector<std::string> names =
      VisibleNames(environment, kVisible, all);
  std::vector<std::string> kept;
  kept.reserve(share.size());
  for (const size_t position : share) kept.push_back(names.at(position));
  setenv(kVisible, absl::StrJoin(kept, ",").c_str(), 1);
  return static_cast<int>(kept.size());
}

}  // namespace muster
