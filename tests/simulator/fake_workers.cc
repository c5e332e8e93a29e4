#include "tests/simulator/fake_workers.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/simulator/fake_node.h"

namespace muster::simulator {

void FakeWorkers::RunPreflight() {
  const bool fails = std::exchange(preflight_fails_, false);
  world_.schedule.After(
      world_.schedule.Between(0, 50 * kMillisecond), [=, this] {
        node_.Deliver([fails](Agent& agent, absl::Time now) {
          agent.OnPreflightDone(fails ? "its preflight failed" : "", now);
        });
      });
}

void FakeWorkers::SetLease(absl::Time end) {
  lease_end_ = end;
  world_.schedule.After(node_.Until(end), [this, end] {
    if (lease_end_ != end || !any_alive()) return;
    node_.Deliver(
        [](Agent& agent, absl::Time now) { agent.OnLeaseExpired(now); });
    KillAll();
  });
}

void FakeWorkers::StartWorkers(const proto::Start& start) {
  Checker& checker = world_.checker;
  checker.Require(
      !any_alive() && !sweeping_ && start.generation() > start_.generation(),
      "guarantee 2: a node's generations overlap or go backwards");
  checker.Require(start.node_rank() != 0 || node_.TakeEmptyStore(start),
                  "guarantee 2: the store is not this generation's own");
  generation_ = {node_.master_id(), start.round()};
  start_ = start;
  killed_ = false;
  writing_until_.reset();
  workers_.assign(count_, {});
  world_.schedule.Trace(node_.name(), [&] {
    return absl::StrCat("STARTS generation ", start.generation());
  });
  checker.OnWorkersStart(generation_, node_.id(), start, count_);
  if (world_.work_is_done) Succeed();
}

absl::Time FakeWorkers::WritingUntil(uint32_t local_rank) {
  if (local_rank != 0 || !workers_[0].alive) return absl::InfinitePast();
  if (!writing_until_) {
    // The shortest grace is half a lease.
    Schedule& schedule = world_.schedule;
    writing_until_ =
        node_.Now() +
        absl::Microseconds(
            schedule.Percent(20) ? schedule.Between(1, world_.lease / 3) : 0);
  }
  return *writing_until_;
}

void FakeWorkers::StopWorker(uint32_t local_rank, int signal) {
  world_.checker.Require(signalled_ || signal != SIGTERM ||
                             node_.Now() >= WritingUntil(local_rank),
                         "a signal tears a checkpoint");
  Signal(local_rank, signal);
}

void FakeWorkers::Signal(uint32_t local_rank, int signal) {
  Worker& worker = workers_[local_rank];
  if (!worker.alive || std::exchange(worker.stopped, true)) return;
  Schedule& schedule = world_.schedule;
  if (schedule.Percent(10)) return;  // It ignores the signal.
  const Micros saving = schedule.Percent(20) ? world_.lease : kMillisecond;
  Later(schedule.Between(1, saving),
        [=, this] { End(local_rank, 0, signal, /*blames_peer=*/false); });
}

void FakeWorkers::Sweep(absl::Duration grace) {
  sweeping_ = true;
  for (uint32_t i = 0; i < workers_.size(); ++i) Signal(i, SIGTERM);
  Later(1, [this] { FinishSweep(); });
  Later(absl::ToInt64Microseconds(grace), [this] { KillAll(); });
}

void FakeWorkers::FinishSweep() {
  if (any_alive() || !std::exchange(sweeping_, false)) return;
  node_.Deliver([](Agent& agent, absl::Time) { agent.OnSwept(); });
}

absl::Time FakeWorkers::RaisedAt(uint32_t local_rank) {
  return workers_[local_rank].raised_at;
}

void FakeWorkers::CollectStacks() {
  Later(world_.schedule.Between(1, world_.lease), [this] {
    node_.Deliver([](Agent& agent, absl::Time) { agent.OnStacks({}); });
  });
}

void FakeWorkers::FailOne() {
  Schedule& schedule = world_.schedule;
  const auto local_rank =
      static_cast<uint32_t>(schedule.Between(0, count_ - 1));
  if (workers_.empty()) return;
  Worker& worker = workers_[local_rank];
  if (!worker.alive || worker.stopped || std::exchange(worker.doomed, true)) {
    return;
  }
  world_.checker.OnOwnFault(generation_, start_.first_rank() + local_rank);
  const bool raises = schedule.Percent(50);
  if (raises) worker.raised_at = node_.Now();
  // Its peers may well be seen to fail before it does.
  Later(schedule.Between(1, raises ? 4 * kSecond : 20 * kMillisecond),
        [=, this] {
          End(local_rank, raises ? 1 : 0, raises ? 0 : SIGSEGV, false);
        });
  DisturbPeers();
}

void FakeWorkers::Hang() {
  if (!any_alive()) return;
  node_.Deliver([rank = start_.first_rank()](Agent& agent, absl::Time) {
    agent.OnSilence(false, {rank});
  });
}

void FakeWorkers::DisturbPeers() {
  for (FakeNode& node : world_.nodes) node.workers().LosePeerIn(generation_);
}

void FakeWorkers::LosePeerIn(GenerationId generation) {
  if (generation != generation_) return;
  for (uint32_t i = 0; i < workers_.size(); ++i) {
    if (workers_[i].doomed || !world_.schedule.Percent(60)) continue;
    workers_[i].doomed = true;
    Later(world_.schedule.Between(1, 10 * kMillisecond),
          [this, i] { End(i, 1, 0, /*blames_peer=*/true); });
  }
}

void FakeWorkers::Succeed() {
  for (uint32_t i = 0; i < workers_.size(); ++i) {
    if (workers_[i].doomed) continue;
    Later(world_.schedule.Between(1, 100 * kMillisecond),
          [this, i] { End(i, 0, 0, /*blames_peer=*/false); });
  }
}

void FakeWorkers::KillAll() {
  if (!any_alive()) return;
  killed_ = true;
  for (uint32_t i = 0; i < workers_.size(); ++i) {
    workers_[i].stopped = true;
    End(i, 0, SIGKILL, /*blames_peer=*/false);
  }
  DisturbPeers();
}

bool FakeWorkers::any_alive() const {
  return std::ranges::any_of(workers_, &Worker::alive);
}

void FakeWorkers::Later(Micros delay, std::function<void()> action) {
  world_.schedule.After(
      delay, [this, generation = generation_, action = std::move(action)] {
        if (generation == generation_) action();
      });
}

void FakeWorkers::End(uint32_t local_rank, int exit_code, int signal,
                      bool blames_peer) {
  Worker& worker = workers_[local_rank];
  if (!std::exchange(worker.alive, false)) return;
  world_.schedule.Trace(node_.name(), [&] {
    return absl::StrCat("rank ", start_.first_rank() + local_rank,
                        " ends with status ", exit_code, ", signal ", signal);
  });
  world_.checker.OnWorkerEnd(generation_, exit_code == 0 && signal == 0);
  WorkerExit exit{.local_rank = local_rank,
                  .at = node_.Now(),
                  .raised_at = worker.raised_at,
                  .was_stopped = worker.stopped,
                  .was_killed = killed_};
  exit.account.set_exit_code(exit_code);
  exit.account.set_signal(signal);
  exit.account.set_blames_peer(blames_peer);
  node_.Deliver(
      [exit](Agent& agent, absl::Time now) { agent.OnWorkerExit(exit, now); });
  FinishSweep();
}

}  // namespace muster::simulator
