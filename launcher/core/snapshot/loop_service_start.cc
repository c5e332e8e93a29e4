// From the nodes' inventories to a loop that runs.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/snapshot/rules.h"
#include "launcher/base/wording.h"
#include "launcher/core/snapshot/loop_service.h"
#include "launcher/core/snapshot/problems.h"

namespace muster {

using proto::LoopPlan;
using proto::LoopReport;

// Before its first snapshot, a rank cannot tell that its steps have slowed
// down.
constexpr uint64_t kMaxFirstSteps = 20;

bool LoopService::AdvanceStart() {
  if (plan_.phase() == LoopPlan::RESTORING) {
    if (!TaskIsDone()) return false;
    FinishRestoreTask();
    return true;
  }
  if (!All(kOpened, &LoopReport::has_opening)) return false;
  if (const std::string error = Disagreement(); !error.empty()) {
    End(LoopPlan::ABANDONED, error);
    return true;
  }
  const LoopReport::Opening& first = reports_.front().opening();
  *plan_.mutable_options() = first.options();
  plan_.set_run((around_.seed + 2 * uint64_t{plan_.loop()}) | 1);
  if (!first.damaged().empty()) damage_ = first.damaged(0);
  Choose();
  if (IsOver(plan_)) return true;
  for (const std::string& damage : first.damaged())
    around_.notify(Printable("warning: " + damage));
  return true;
}

std::string LoopService::Disagreement() const {
  const LoopReport::Opening& first = reports_.front().opening();
  for (size_t node_rank = 1; node_rank < reports_.size(); ++node_rank) {
    const LoopReport::Opening& other = reports_[node_rank].opening();
    if (other.options().every() != first.options().every())
      return kOptionsDiffer;
    if (other.folder_id() == first.folder_id()) continue;
    return absl::StrFormat(
        "%s on %s and %s on %s are different folders, so no checkpoint could "
        "be whole. Give the loop one folder that all nodes share.",
        first.options().folder(), layout_.nodes.front().host,
        other.options().folder(), layout_.nodes[node_rank].host);
  }
  return "";
}

void LoopService::Choose() {
  const std::optional<Choice> choice =
      ChooseState(reports_, plan_, layout_.world_size());
  if (!choice) {
    plan_.clear_from();
    plan_.clear_from_world_size();
    if (damage_.empty()) return Run();
    return End(LoopPlan::ABANDONED, NoWholeCheckpoint(damage_));
  }
  plan_.set_phase(LoopPlan::RESTORING);
  *plan_.mutable_from() = choice->id;
  plan_.set_from_world_size(choice->world_size);
  BeginTask(choice->id.run() == 0                        ? LoopPlan::VERIFY
            : choice->world_size == layout_.world_size() ? LoopPlan::FETCH
                                                         : LoopPlan::WRITE);
}

void LoopService::FinishRestoreTask() {
  const LoopPlan::Task task = plan_.task();
  const std::string problem = FirstProblem(&LoopReport::task_problem);
  if (problem.empty() && task != LoopPlan::WRITE) return Run();
  if (task == LoopPlan::FETCH) {
    WarnOnce("fetch", "the snapshot goes through the folder. " + problem);
    return BeginTask(LoopPlan::WRITE);
  }
  *plan_.add_unusable() = plan_.from();
  if (task == LoopPlan::WRITE && SawCheckpoint()) {
    plan_.mutable_from()->clear_run();
    return BeginTask(LoopPlan::VERIFY);
  }
  const std::string warning =
      task == LoopPlan::VERIFY
          ? problem
          : absl::StrFormat("the snapshot of step %d could not be written. %s",
                            plan_.from().step(), problem);
  if (task == LoopPlan::VERIFY && damage_.empty()) damage_ = problem;
  Choose();
  if (!IsOver(plan_)) around_.notify(Printable("warning: " + warning));
}

void LoopService::Run() {
  const uint64_t step = plan_.from().step();
  const bool from_memory = plan_.from().run() != 0;
  plan_.set_phase(LoopPlan::RUNNING);
  plan_.set_task(LoopPlan::NO_TASK);
  plan_.set_resolved(step);
  // An early snapshot tells what one costs, unless that is known.
  const uint64_t known = from_memory ? around_.history.steps_to_next : 0;
  if (plan_.options().every() == 0)
    plan_.set_next_step(step + std::clamp<uint64_t>(known, 1, kMaxFirstSteps));
  if (from_memory) {
    *plan_.mutable_whole() = plan_.from();
    for (const auto& checkpoint : reports_.front().opening().checkpoints()) {
      if (checkpoint.step() <= step)
        plan_.set_checkpoint(std::max(plan_.checkpoint(), checkpoint.step()));
    }
  } else {
    plan_.set_checkpoint(step);
  }
  plan_.clear_unusable();

  if (const uint64_t lost = NewestSettled(reports_); lost > step) {
    around_.notify(absl::StrFormat(
        "warning: the nodes that are left do not have all of step %d, so the "
        "job goes back to step %d.",
        lost, step));
  }
  if (!plan_.has_from()) return;
  const uint32_t size = plan_.from_world_size();
  around_.notify(Printable(absl::StrCat(
      "resuming from step ", step, ", in ",
      from_memory ? "memory" : plan_.options().folder(),
      size == layout_.world_size()
          ? ""
          : absl::StrCat(", which was saved by ", Count(size, "rank")))));
}

}  // namespace muster
