// A running loop: its snapshots, its checkpoints and its end.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/snapshot/rules.h"
#include "launcher/base/wording.h"
#include "launcher/core/snapshot/loop_service.h"
#include "launcher/core/snapshot/problems.h"

namespace muster {
namespace {

using proto::LoopPlan;
using proto::LoopReport;

// The plan must reach every rank before it gets to that step. The notice
// doubles whenever it has not.
constexpr absl::Duration kShortestNotice = absl::Milliseconds(100);
constexpr absl::Duration kLongestNotice = absl::Seconds(30);

}  // namespace

// A node that reports from between two snapshots has slowed down.
bool LoopService::BringForward(const proto::LoopStatus& before,
                               const proto::LoopStatus& status) {
  const uint64_t next =
      status.step() + StepsIn(std::max(notice_, kShortestNotice), status);
  if (status.step() <= std::max(before.step(), plan_.resolved()) ||
      status.missed() != before.missed() || status.has_finished_at() ||
      next >= plan_.next_step() || seen_.taken > plan_.resolved() ||
      plan_.stopping()) {
    return false;
  }
  plan_.set_next_step(next);
  return true;
}

// A copy that has failed stays in the plan, so that the nodes keep the snapshot
// before it: the likeliest cause is that a node has just been lost.
bool LoopService::AdvanceSnapshot(absl::Time now) {
  if (plan_.task() == LoopPlan::COPY &&
      plan_.resolved() < plan_.whole().step()) {
    if (!TaskIsDone()) return false;
    if (const std::string problem = FirstProblem(&LoopReport::task_problem);
        !problem.empty()) {
      WarnOnce("copy",
               "a snapshot was not copied to its partner, so the loss of a "
               "node may cost all steps since the last checkpoint. " +
                   problem);
    } else {
      plan_.set_task(LoopPlan::NO_TASK);
    }
  } else if (seen_.missed > plan_.resolved()) {
    notice_ = std::clamp(2 * notice_, 2 * kShortestNotice, kLongestNotice);
    Resolve(seen_.missed, {}, now);
    return true;
  } else if (seen_.taken > plan_.resolved() &&
             All(kTaken, [&](const LoopReport& report) {
               return report.taken().id().step() == seen_.taken;
             })) {
    *plan_.mutable_whole() = reports_.front().taken().id();
    if (reports_.size() > 1) {
      BeginTask(LoopPlan::COPY);
      return true;
    }
  } else {
    return false;
  }
  notice_ = std::max(notice_ / 2, kShortestNotice);
  Resolve(plan_.whole().step(), now - seen_.first_taken_at, now);
  return true;
}

void LoopService::Resolve(uint64_t step, absl::Duration latency,
                          absl::Time now) {
  plan_.set_resolved(step);
  plan_.clear_next_step();
  if (plan_.options().every() > 0 || plan_.stopping()) return;
  LoopHistory& history = around_.history;
  const absl::Duration between_failures =
      history.failures > 0 ? (now - history.began) / history.failures
                           : absl::InfiniteDuration();
  // One slow pause, as the first often is, must not put the next far off.
  proto::LoopStatus cost;
  for (const LoopReport& report : reports_)
    cost.set_pause_ns(std::max(cost.pause_ns(), report.status().pause_ns()));
  const int64_t before = std::exchange(history.pause_ns, cost.pause_ns());
  cost.set_pause_ns(
      std::min(cost.pause_ns(), before > 0 ? 2 * before : cost.pause_ns() / 2));
  // The background work gets no more than half of the time.
  const absl::Duration wait = std::max(
      TimeBetweenSnapshots(cost, between_failures), 2 * latency + notice_);

  uint64_t next = step + 1;
  for (const LoopReport& report : reports_) {
    const proto::LoopStatus& status = report.status();
    if (status.step_ns() > 0)
      next = std::max(next, status.step() + StepsIn(wait, status));
  }
  plan_.set_next_step(next);
  history.steps_to_next = next - step;
}

// No rank can wait where it is, since another may have begun the next step and
// need it for that step's collectives. So all go as far as the furthest.
bool LoopService::AdvanceStop() {
  if (!seen_.wants_stop && !plan_.stopping()) return false;
  if (!plan_.stopping()) {
    plan_.set_stopping(true);
    return true;
  }
  if (plan_.has_stop_step() || !All(kHolds, [](const LoopReport& report) {
        return report.status().has_holds_at();
      })) {
    return false;
  }
  uint64_t step = 0;
  for (const LoopReport& report : reports_)
    step = std::max(step, report.status().holds_at());
  plan_.set_stop_step(step);
  return true;
}

bool LoopService::IsAtEnd() const {
  return plan_.resolved() >= seen_.first_end ||
         (plan_.has_stop_step() && plan_.resolved() >= plan_.stop_step());
}

bool LoopService::AdvanceWrite(absl::Time now) {
  const bool ends = plan_.writing() && All(kWritten, [&](const LoopReport& r) {
                      return KeyOf(r.written()) == KeyOf(plan_.write());
                    });
  if (ends) {
    plan_.set_writing(false);
    if (SawCheckpoint()) {
      plan_.set_checkpoint(plan_.write().step());
      warned_.erase("write");
    } else {
      const std::string problem = FirstProblem(&LoopReport::write_problem);
      WarnOnce(
          "write",
          absl::StrFormat("step %d is only in memory. %s", plan_.write().step(),
                          problem.empty()
                              ? "No node sees all of its files. Check that "
                                "all nodes share the loop's folder."
                              : problem));
    }
  }
  // The first is written at once, to show early that the folder works.
  const bool due =
      IsAtEnd() || (plan_.checkpoint() == 0 && !plan_.has_write()) ||
      now >= around_.history.checkpoint_at +
                 absl::Microseconds(plan_.options().checkpoint_interval_us());
  if (plan_.writing() || !due || plan_.whole().step() <= plan_.checkpoint() ||
      KeyOf(plan_.whole()) == KeyOf(plan_.write())) {
    return ends;
  }
  *plan_.mutable_write() = plan_.whole();
  plan_.set_writing(true);
  satisfied_[kWritten] = 0;
  around_.history.checkpoint_at = now;
  return true;
}

bool LoopService::AdvanceEnd() {
  if (!IsAtEnd() || plan_.writing() ||
      !All(kRuns, [](const LoopReport& r) { return !r.has_opening(); })) {
    return false;
  }
  End(plan_.stopping() ? LoopPlan::STOPPED : LoopPlan::FINISHED);
  if (EndsUnsaved(plan_)) {
    around_.notify(absl::StrCat("warning: the loop ends at step ",
                                plan_.resolved(),
                                ", which a rank had no room to save."));
  } else if (plan_.stopping() && plan_.checkpoint() == plan_.resolved()) {
    around_.notify(
        Printable(absl::StrCat("stopped with step ", plan_.resolved(), " in ",
                               plan_.options().folder())));
  }
  return true;
}

}  // namespace muster
