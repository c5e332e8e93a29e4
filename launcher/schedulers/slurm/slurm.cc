#include "launcher/schedulers/slurm/slurm.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/bootstrap.h"
#include "common/host_list.h"
#include "common/slurm_step.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/config/endpoint.h"
#include "launcher/runtime/process/process_table.h"

namespace muster {
namespace {

// Jobs whose ids are near each other share no port in their first steps.
constexpr uint64_t kPortsPerJob = 97;

uint32_t NumberOrZero(const Environment& environment, const char* name) {
  uint32_t number = 0;
  return absl::SimpleAtoi(Lookup(environment, name).value_or(""), &number)
             ? number
             : 0;
}

struct TaskRange {
  int first = 0;
  int count = 0;
};

// "2(x3),1" stands for 2, 2, 2, 1.
absl::StatusOr<TaskRange> TasksOnNode(const Environment& environment,
                                      int node) {
  constexpr char kName[] = "SLURM_STEP_TASKS_PER_NODE";
  const std::string counts = Lookup(environment, kName).value_or("");
  int64_t first = 0;
  for (const absl::string_view run : absl::StrSplit(counts, ',')) {
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(absl::StripSuffix(run, ")"), "(x");
    int tasks = 0;
    int nodes = 1;
    if (!absl::SimpleAtoi(parts.first, &tasks) || tasks < 1 ||
        (!parts.second.empty() && !absl::SimpleAtoi(parts.second, &nodes)) ||
        nodes < 1) {
      break;
    }
    if (tasks > kMaxWorldSize) break;
    first += int64_t{tasks} * std::min(node, nodes);
    if (node < nodes) return TaskRange{static_cast<int>(first), tasks};
    node -= nodes;
  }
  return absl::InvalidArgumentError(
      absl::StrCat(kName, " is '", counts,
                   "', but must count the tasks of each node, as 2(x3),1."));
}

int CountGpus(const Environment& environment) {
  size_t gpus = NumberOrZero(environment, "SLURM_GPUS_ON_NODE");
  const auto visible = environment.find("CUDA_VISIBLE_DEVICES");
  if (visible != environment.end()) {
    const std::vector<std::string> listed =
        absl::StrSplit(visible->second, ',', absl::SkipWhitespace());
    gpus = std::min(gpus, listed.size());
  }
  return static_cast<int>(gpus);
}

// As "closest" or "per_task:1". Empty if GPUs are not bound to tasks.
std::string GpuBinding(const Environment& environment) {
  for (const char* name : {"SLURMD_TRES_BIND", "SLURM_TRES_BIND"}) {
    const std::string binding = Lookup(environment, name).value_or("");
    if (absl::StrContains(binding, "gpu"))
      return binding.ends_with("none") ? "" : binding;
  }
  if (const auto binding = Lookup(environment, "SLURM_GPU_BIND")) {
    return binding->ends_with("none") ? "" : *binding;
  }
  return Lookup(environment, "SLURM_GPUS_PER_TASK") ? "per_task" : "";
}

// The first of `nodes` in the order of a heterogeneous job's components.
std::string FirstByComponent(const std::vector<std::string>& nodes,
                             const Environment& environment) {
  // srun calls a component a pack group, and sbatch a het group.
  for (const char* prefix :
       {"SLURM_JOB_NODELIST_PACK_GROUP_", "SLURM_JOB_NODELIST_HET_GROUP_"}) {
    for (int group = 0;
         const auto list = Lookup(environment, absl::StrCat(prefix, group));
         ++group) {
      const auto hosts =
          ExpandHosts(*list).value_or(std::vector<std::string>());
      const auto first = std::ranges::find_first_of(hosts, nodes);
      if (first != hosts.end()) return *first;
    }
  }
  return nodes.front();
}

}  // namespace

absl::StatusOr<SlurmStep> ReadSlurmStep(const Environment& environment) {
  const auto number = [&](const char* name, int min, int max) {
    return ParseInt(name, Lookup(environment, name).value_or(""), min, max);
  };
  const std::string binding = GpuBinding(environment);
  SlurmStep step{.gpus = CountGpus(environment),
                 .gpus_are_bound = !binding.empty(),
                 .gpus_may_overlap = !binding.empty() &&
                                     !absl::StrContains(binding, "per_task")};
  ASSIGN_OR_RETURN(step.nodes,
                   number("SLURM_STEP_NUM_NODES", 1, kMaxWorldSize));
  ASSIGN_OR_RETURN(step.node_rank, number("SLURM_NODEID", 0, step.nodes - 1));
  ASSIGN_OR_RETURN(step.tasks,
                   number("SLURM_STEP_NUM_TASKS", 1, kMaxWorldSize));
  ASSIGN_OR_RETURN(step.task_rank, number("SLURM_PROCID", 0, step.tasks - 1));
  const absl::StatusOr<std::vector<std::string>> nodes =
      ExpandHosts(Lookup(environment, "SLURM_STEP_NODELIST").value_or(""));
  if (!nodes.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("SLURM_STEP_NODELIST: ", nodes.status().message()));
  }
  // The lists of a heterogeneous step are sorted by name, while its ids go by
  // component.
  const auto own =
      std::ranges::find(*nodes, Lookup(environment, "SLURMD_NODENAME"));
  const int position = own != nodes->end() && std::ssize(*nodes) == step.nodes
                           ? static_cast<int>(own - nodes->begin())
                           : step.node_rank;
  ASSIGN_OR_RETURN(const TaskRange tasks, TasksOnNode(environment, position));
  step.tasks_here = tasks.count;
  ASSIGN_OR_RETURN(step.local_task_rank,
                   number("SLURM_LOCALID", 0, step.tasks_here - 1));
  step.is_heterogeneous = NumberOrZero(environment, "SLURM_HET_SIZE") > 1;
  step.first_node = nodes->front();
  if (step.is_heterogeneous) {
    step.first_node = FirstByComponent(*nodes, environment);
  } else {
    // Within an ordinary job, nothing tells that a step has components, or
    // where its task 0 is. So the lists decide.
    step.node_rank = position;
    step.task_rank = tasks.first + step.local_task_rank;
  }

  // The pattern has a word for each level, and a node's name may have dots.
  const std::string pattern =
      Lookup(environment, "SLURM_TOPOLOGY_ADDR_PATTERN").value_or("");
  std::vector<std::string> levels = absl::StrSplit(
      Lookup(environment, "SLURM_TOPOLOGY_ADDR").value_or(""), '.');
  levels.resize(std::ranges::count(pattern, '.'));
  // A node under a tree that is shallower than others has empty levels.
  std::erase(levels, "");
  if (!levels.empty()) step.location = absl::StrJoin(levels, ".");

  const uint32_t job = NumberOrZero(environment, "SLURM_JOB_ID");
  const uint32_t index = NumberOrZero(environment, "SLURM_STEP_ID");
  const uint32_t requeues = NumberOrZero(environment, "SLURM_RESTART_COUNT");
  step.id = absl::StrCat(job, ".", index);
  if (requeues > 0) absl::StrAppend(&step.id, ".r", requeues);
  step.port = DerivedPort(job * kPortsPerJob + index);
  return step;
}

bool SlurmTaskBeganWith(const Environment& environment, const std::string& name,
                        const std::string& value) {
  if (!InSlurmStep(environment) && NodesOfBatchJob(environment) == 0)
    return false;
  const std::string task = Lookup(environment, "SLURM_TASK_PID").value_or("0");
  const std::vector<std::string> entries = absl::StrSplit(
      ReadFile(absl::StrCat("/proc/", task, "/environ")).value_or(""), '\0');
  return std::ranges::count(entries, absl::StrCat(name, "=", value)) > 0;
}

bool SlurmTaskWouldEndFirst(const Environment& environment) {
  const std::string parent = absl::StrCat(getppid());
  if (Lookup(environment, "SLURM_TASK_PID") != parent) return false;
  const std::optional<ProcessInfo> task = ReadProcess("/proc/" + parent);
  return task && IsShell(*task) && !task->Catches(SIGTERM) &&
         !task->Ignores(SIGTERM);
}

int NodesOfBatchJob(const Environment& environment) {
  if (Lookup(environment, "ENVIRONMENT") != "BATCH" ||
      InSlurmStep(environment)) {
    return 0;
  }
  return static_cast<int>(NumberOrZero(environment, "SLURM_JOB_NUM_NODES"));
}

std::vector<std::string> SrunCommand(const Environment& environment) {
  // Override the site's defaults: nodes need our environment for the secret,
  // and srun must not kill the others when one exits or fails.
  std::vector<std::string> words = {
      "srun", "--export=ALL", "--kill-on-bad-exit=0", "--wait=0", "--no-kill"};
  // From 22.05, srun does not take this over from the job.
  if (const auto cpus = Lookup(environment, "SLURM_CPUS_PER_TASK")) {
    words.push_back("--cpus-per-task=" + *cpus);
  }
  return words;
}

}  // namespace muster
