#include "launcher/core/snapshot/loop_service.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/snapshot/rules.h"
#include "launcher/base/wording.h"
#include "launcher/core/snapshot/problems.h"

namespace muster {

using proto::LoopPlan;
using proto::LoopReport;

void LoopService::OnReport(size_t node_rank, const LoopReport& report,
                           absl::Time now) {
  if (report.loop() == 0) return;
  if (report.loop() < plan_.loop()) {
    proto::LoopDirection over;
    over.mutable_plan()->set_loop(report.loop());
    over.mutable_plan()->set_phase(LoopPlan::ABANDONED);
    return around_.send(layout_.nodes[node_rank].id, over);
  }
  if (around_.history.began == absl::InfiniteFuture())
    around_.history = {.began = now, .checkpoint_at = now};
  if (report.loop() > plan_.loop()) BeginLoop(report.loop());
  if (report.serial() <= reports_[node_rank].serial()) return;
  const proto::LoopStatus before = reports_[node_rank].status();
  reports_[node_rank] = report;
  if (IsOver(plan_)) return Direct(node_rank, node_rank + 1);
  Note(node_rank, now);
  if (IsOver(plan_)) return Publish();
  // After a restart, any node may yet bring a later plan.
  if (!All(kReported, [](const LoopReport& r) { return r.serial() > 0; }))
    return;

  bool changed = std::exchange(seen_.adopted_plan, false);
  if (plan_.phase() == LoopPlan::RUNNING) {
    changed |= BringForward(before, report.status());
    changed |= AdvanceSnapshot(now);
    changed |= AdvanceStop();
    changed |= AdvanceWrite(now);
    changed |= AdvanceEnd();
  } else {
    changed |= AdvanceStart();
  }
  if (changed) return Publish();
  if (report.resent()) Direct(node_rank, node_rank + 1);
}

void LoopService::BeginLoop(uint32_t loop) {
  if (plan_.loop() > 0 && !IsOver(plan_)) {
    End(LoopPlan::ABANDONED);
    Publish();
  }
  plan_.Clear();
  plan_.set_loop(loop);
  reports_.assign(layout_.nodes.size(), {});
  seen_ = {};
  satisfied_ = {};
  damage_.clear();
  notice_ = {};
  if (gone_) EndForGoneNode();
}

void LoopService::Note(size_t node_rank, absl::Time now) {
  const LoopReport& report = reports_[node_rank];
  const proto::LoopStatus& status = report.status();
  const std::string& host = layout_.nodes[node_rank].host;
  if (report.plan().serial() > plan_.serial()) {
    plan_ = report.plan();
    seen_.adopted_plan = true;
    satisfied_ = {};
    if (IsOver(plan_)) return;
  }
  seen_.missed = std::max(seen_.missed, status.missed());
  seen_.furthest = std::max(seen_.furthest, status.step());
  if (report.taken().id().step() > seen_.taken) {
    seen_.taken = report.taken().id().step();
    seen_.first_taken_at = now;
    satisfied_[kTaken] = 0;
  }
  if (status.has_finished_at()) {
    seen_.first_end = std::min(seen_.first_end, status.finished_at());
    seen_.last_end = std::max(seen_.last_end, status.finished_at());
  }
  if (status.got_signal() && !report.wants_stop() && !seen_.wants_stop)
    around_.notify(absl::StrCat("a worker on ", host, " got SIGTERM"));
  seen_.wants_stop |= report.wants_stop() || status.got_signal();

  if (!report.problem().empty()) {
    End(LoopPlan::ABANDONED, absl::StrCat("On ", host, ": ", report.problem()));
  } else if (report.left()) {
    End(LoopPlan::ABANDONED);
  } else if (status.timed_out() && plan_.phase() == LoopPlan::OPENING) {
    const std::string missing = layout_.Name([&](uint32_t rank) {
      return !reports_[&layout_.NodeOf(rank) - layout_.nodes.data()]
                  .has_opening();
    });
    End(LoopPlan::ABANDONED,
        absl::StrCat("The loop did not start in time. It still waits for some "
                     "of ",
                     missing,
                     ". Check that every rank runs it and that the folder "
                     "answers, or raise MUSTER_TIMEOUT."));
  } else if (seen_.last_end > seen_.first_end ||
             seen_.furthest > seen_.first_end) {
    End(LoopPlan::ABANDONED, UnevenSteps(seen_.first_end));
  }
}

void LoopService::OnNodeGone(size_t node_rank, bool succeeded) {
  if (!gone_) gone_ = {node_rank, succeeded};
  if (plan_.loop() == 0 || IsOver(plan_)) return;
  EndForGoneNode();
  Publish();
}

void LoopService::EndForGoneNode() {
  const auto [node_rank, succeeded] = gone_.value_or(std::pair(0, false));
  const RankLayout::Node& node = layout_.nodes[node_rank];
  const bool is_error = succeeded && plan_.phase() == LoopPlan::OPENING;
  End(LoopPlan::ABANDONED,
      is_error ? ExitedWithoutLoop(layout_.Name(
                     [&](uint32_t rank) { return node.Has(rank); }))
               : "");
}

void LoopService::End(LoopPlan::Phase phase, const std::string& error) {
  plan_.set_phase(phase);
  plan_.set_error(Printable(error));
}

bool LoopService::All(Condition condition,
                      absl::FunctionRef<bool(const LoopReport&)> holds) {
  size_t& count = satisfied_[condition];
  while (count < reports_.size() && holds(reports_[count])) ++count;
  return count == reports_.size();
}

void LoopService::BeginTask(LoopPlan::Task task) {
  plan_.set_task(task);
  plan_.set_task_number(plan_.task_number() + 1);
  satisfied_[kTask] = 0;
}

bool LoopService::TaskIsDone() {
  return All(kTask, [&](const LoopReport& report) {
    return report.task_done() == plan_.task_number();
  });
}

std::string LoopService::FirstProblem(
    const std::string& (LoopReport::*problem)() const) const {
  for (size_t node_rank = 0; node_rank < reports_.size(); ++node_rank) {
    const std::string& text = (reports_[node_rank].*problem)();
    if (!text.empty())
      return absl::StrCat("On ", layout_.nodes[node_rank].host, ": ", text);
  }
  return "";
}

bool LoopService::SawCheckpoint() const {
  return std::ranges::any_of(reports_, &LoopReport::saw_checkpoint);
}

void LoopService::WarnOnce(const char* kind, const std::string& warning) {
  if (warned_.insert(kind).second)
    around_.notify(Printable("warning: " + warning));
}

void LoopService::Publish() {
  plan_.set_serial(plan_.serial() + 1);
  Direct(0, reports_.size());
}

void LoopService::Direct(size_t first, size_t end) const {
  const LoopPlan::Task task = IsOver(plan_) ? LoopPlan::NO_TASK : plan_.task();
  const std::map<uint32_t, Holder> holders =
      task == LoopPlan::FETCH ? HoldersOf(reports_, plan_.from())
                              : std::map<uint32_t, Holder>();
  for (size_t node_rank = first; node_rank < end; ++node_rank) {
    const RankLayout::Node& node = layout_.nodes[node_rank];
    proto::LoopDirection direction;
    *direction.mutable_plan() = plan_;
    std::map<size_t, proto::LoopDirection::Transfer> by_source;
    if (task == LoopPlan::COPY) {
      const size_t partner = PartnerOf(node_rank, reports_.size());
      *by_source[partner].mutable_ranks() = reports_[partner].taken().ranks();
    }
    for (auto holder = holders.lower_bound(node.first_rank);
         holder != holders.end() && node.Has(holder->first); ++holder) {
      *by_source[holder->second.node_rank].add_ranks() = *holder->second.state;
    }
    for (auto& [source, transfer] : by_source) {
      transfer.set_host(around_.addresses[source]);
      transfer.set_port(reports_[source].port());
      *direction.add_transfers() = std::move(transfer);
    }
    around_.send(node.id, direction);
  }
}

}  // namespace muster
