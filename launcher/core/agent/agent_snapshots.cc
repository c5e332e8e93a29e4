// What an agent does for loops, beyond passing their messages on.
#include <sysexits.h>

#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/base/wording.h"
#include "launcher/core/agent/agent.h"

namespace muster {
namespace {

// A job that waits for nodes may be killed without notice, and a spare's
// snapshots are of use only in the folder.
constexpr absl::Duration kIdleTime = absl::Seconds(5);
constexpr absl::Duration kLongestSave = absl::Minutes(10);

}  // namespace

void Agent::StartLoops(const proto::Start& start) {
  if (!snapshots_) return;
  loops_.emplace(
      start, settings_.hello.workers(), *snapshots_,
      [this, round = start.round()](const proto::LoopReport& report) {
        proto::AgentMessage message;
        message.mutable_library()->set_round(round);
        *message.mutable_library()->mutable_loop() = report;
        if (InRound(round)) uplink_.Send(message);
      });
}

bool Agent::WatchLoop(absl::Time now) {
  if (!loops_ || !local_workers_) return false;
  if (loops_->running() && status_.stop_signal() == 0 &&
      alarm_.Reached(settings_.stop_loop_at, now)) {
    node_.Say("Slurm's time limit is near, so this node stops as on SIGTERM.");
    OnStopSignal(SIGTERM, now);
  }
  bool exits = false;
  if (local_workers_->stopping()) {
    const bool orderly = local_workers_->stops_in_order() && !ending_;
    if (orderly && !alarm_.Reached(local_workers_->step_deadline(), now)) {
      exits = loops_->StopAtNextStep();
    } else {
      if (orderly && loops_->running()) {
        node_.Say(
            "warning: the step and its checkpoint did not end in time, so the "
            "workers get SIGTERM. Raise --shutdown-timeout.");
      }
      loops_->Abandon();
    }
  }
  loops_->Tick();
  return exits;
}

void Agent::SaveWhileIdle(absl::Time now) {
  if (!snapshots_ || snapshots_->empty()) return;
  const bool idle = idle_.HeldFor(!local_workers_, kIdleTime, now, alarm_);
  if (!std::exchange(saved_while_idle_, idle) && idle) snapshots_->Flush();
}

bool Agent::SaveBeforeExit(absl::Time now) {
  if (!snapshots_ || !ending_ || status_.kill()) return true;
  if (!saving_since_) {
    if (snapshots_->sealing()) return false;
    saving_since_ = now;
    for (const std::string& folder : snapshots_->Flush())
      node_.Say(Printable("saving the last snapshot in " + folder));
  }
  std::string problem(snapshots_->flush_failure().message());
  if (snapshots_->writing()) {
    if (!alarm_.Reached(*saving_since_ + kLongestSave, now)) return false;
    problem =
        absl::StrCat("The folder took more than ", Brief(kLongestSave), ".");
  }
  if (!problem.empty()) {
    node_.Say(Printable("the last snapshot is lost. " + problem));
    if (ending_->status == 0) ending_->status = EX_IOERR;
  }
  return true;
}

}  // namespace muster
