#include "tests/simulator/fake_workers.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "tests/simulator/world.h"

namespace muster::simulator {

// The keeper.

void FakeWorkers::RunPreflight() {
  const bool fails = std::exchange(preflight_fails_, false);
  world_.schedule.After(
      world_.schedule.Between(0, 50 * kMillisecond), [=, this] {
        node_.ToAgent([fails](Agent& agent, absl::Time now) {
          agent.OnPreflightDone(fails ? "its preflight failed" : "", now);
        });
      });
}

void FakeWorkers::SetLease(const WorkerLease& lease) {
  lease_.Renew(lease);
  if (any_alive()) KeeperLater(0, [this] { EnforceLease(); });
}

void FakeWorkers::EnforceLease() {
  if (!any_alive()) return;
  const LeaseGuard::State state = lease_.Check(node_.Now());
  if (state == LeaseGuard::State::kValid ||
      (state == LeaseGuard::State::kPaused && !agent_died_)) {
    KeeperLater(node_.Until(lease_.next_check()),
                [this, check = ++lease_checks_] {
                  if (check == lease_checks_) EnforceLease();
                });
    return SetPaused(state == LeaseGuard::State::kPaused);
  }
  node_.ToAgent(
      [](Agent& agent, absl::Time now) { agent.OnLeaseExpired(now); });
  KillAll();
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
  workers_backlog_.clear();
  workers_.assign(node_.settings().hello.workers(), {});
  world_.schedule.Trace(node_.name(), [&] {
    return absl::StrCat("STARTS generation ", start.generation());
  });
  checker.OnWorkersStart(generation_, node_.id(), start, workers_.size());
  world_.library_checker.OnWorkersStart(generation_, start);
  KeeperLater(0, [this] { EnforceLease(); });
  if (world_.setup.uses_library) WorkerLater(1, [this] { UseLibrary(); });
  if (world_.setup.reports_calls) KeepReportingCalls();
  if (world_.setup.loop) return loop_.Start(workers_.size());
  if (world_.work_is_done) Succeed();
}

void FakeWorkers::StopWorker(uint32_t local_rank, int signal) {
  world_.checker.Require(signalled_ || signal != SIGTERM ||
                             node_.Now() >= WritingUntil(local_rank),
                         "a signal tears a checkpoint");
  world_.checker.Require(
      !workers_[local_rank].alive || !loop_.Holds(local_rank),
      "a worker is signalled while it holds signals back");
  if (paused_) return WorkerLater(0, [=, this] { Signal(local_rank, signal); });
  // A kill may finish a sweep, and the agent must not hear that inside its
  // call.
  if (signal == SIGKILL)
    return KeeperLater(0, [=, this] { Signal(local_rank, signal); });
  Signal(local_rank, signal);
}

void FakeWorkers::SignalWorkers(int signal) {
  for (Worker& worker : workers_)
    worker.signals.emplace_back(world_.schedule.now(), signal);
}

void FakeWorkers::Sweep(absl::Duration grace) {
  if (paused_ && grace > absl::ZeroDuration()) {
    return WorkerLater(0, [=, this] { Sweep(grace); });
  }
  sweeping_ = true;
  for (uint32_t i = 0; i < workers_.size(); ++i) Signal(i, SIGTERM);
  KeeperLater(1, [this] { FinishSweep(); });
  KeeperLater(absl::ToInt64Microseconds(grace), [this] { KillAll(); });
}

void FakeWorkers::FinishSweep() {
  if (any_alive() || !std::exchange(sweeping_, false)) return;
  lease_.Reset();
  node_.ToAgent([](Agent& agent, absl::Time now) { agent.OnSwept(now); });
  if (const auto notice =
          agent_died_ ? std::exchange(death_notice_, {}) : std::nullopt) {
    world_.SendOnce(node_.machine(), notice->first, notice->second);
  }
}

void FakeWorkers::KillAll() {
  if (!any_alive()) return;
  killed_ = true;
  for (uint32_t i = 0; i < workers_.size(); ++i) {
    if (workers_[i].alive)
      workers_[i].signals.emplace_back(world_.schedule.now(), SIGKILL);
    workers_[i].stopped = true;
    End(i, 0, SIGKILL);
  }
  SetPaused(false);
  DisturbPeers();
}

void FakeWorkers::OnAgentDied() {
  KeeperLater(0, [this] {
    agent_died_ = true;
    if (paused_) KillAll();
    Sweep(node_.settings().grace);
  });
}

void FakeWorkers::PowerOff() {
  death_notice_.reset();
  KillAll();
}

void FakeWorkers::CollectStacks() {
  KeeperLater(world_.schedule.Between(1, world_.lease), [this] {
    node_.ToAgent([](Agent& agent, absl::Time) { agent.OnStacks({}); });
  });
}

// Suspensions and pauses.

void FakeWorkers::SetSuspended(bool suspended) {
  if (std::exchange(suspended_, suspended) == suspended) return;
  if (suspended) idle_from_ = node_.Now();
  (suspended ? suspended_at_ : resumed_at_) = world_.schedule.now();
  idle_until_ = suspended ? absl::InfiniteFuture()
                          : node_.Now() + absl::Milliseconds(100);
  // Its timer is overdue, so the keeper is the first to act.
  for (const auto& action : std::exchange(keepers_backlog_, {})) action();
  Continue();
}

void FakeWorkers::SetPaused(bool paused) {
  if (std::exchange(paused_, paused) != paused) Continue();
}

void FakeWorkers::Continue() {
  if (any_alive()) world_.checker.OnRunning(generation_, node_.id(), running());
  if (!workers_backlog_.empty())
    world_.schedule.After(0, [this] { RunWorkers(); });
}

// What has waited comes first, as on a socket.
void FakeWorkers::RunWorkers() {
  while (!suspended_ && !paused_ && !workers_backlog_.empty()) {
    const std::function<void()> action = std::move(workers_backlog_.front());
    workers_backlog_.pop_front();
    action();
  }
}

void FakeWorkers::KeeperLater(Micros delay, std::function<void()> action) {
  world_.schedule.After(
      delay, [this, generation = generation_, action = std::move(action)] {
        if (generation != generation_) return;
        suspended_ ? keepers_backlog_.push_back(action) : action();
      });
}

void FakeWorkers::WorkerLater(Micros delay, std::function<void()> action) {
  world_.schedule.After(
      delay, [this, generation = generation_, action = std::move(action)] {
        if (generation != generation_) return;
        workers_backlog_.push_back(action);
        RunWorkers();
      });
}

// The workers.

void FakeWorkers::Signal(uint32_t local_rank, int signal) {
  Worker& worker = workers_[local_rank];
  if (worker.alive && signal == SIGKILL) {
    worker.signals.emplace_back(world_.schedule.now(), signal);
    return End(local_rank, 0, signal);
  }
  if (!worker.alive || std::exchange(worker.stopped, true)) return;
  Schedule& schedule = world_.schedule;
  worker.signals.emplace_back(schedule.now(), signal);
  const bool random = !world_.setup.scripted;
  if (worker.ignores_signals || (random && schedule.Percent(10))) return;
  const Micros saving =
      random && schedule.Percent(20) ? world_.lease : kMillisecond;
  WorkerLater(schedule.Between(1, saving),
              [=, this] { End(local_rank, 0, signal); });
}

void FakeWorkers::IgnoreSignals() {
  for (Worker& worker : workers_) worker.ignores_signals = true;
}

absl::Time FakeWorkers::WritingUntil(uint32_t local_rank) {
  if (local_rank != 0 || !workers_[0].alive || world_.setup.scripted ||
      world_.setup.loop) {
    return absl::InfinitePast();
  }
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

SignsOfLife FakeWorkers::LookAt(uint32_t local_rank) {
  const absl::Time now = node_.Now();
  const absl::Time last = workers_[local_rank].hung_at.value_or(
      now < idle_until_ ? idle_from_ : now);
  // Without heartbeats, only the calls show that one rank hangs.
  if (world_.setup.reports_calls) return {.last_output = last};
  return {.last_output = last, .last_beat = absl::UnixEpoch()};
}

void FakeWorkers::Print(uint32_t local_rank, const std::string& text) {
  workers_[local_rank].stderr_tail.Append(text, node_.Now());
}

void FakeWorkers::FailOne() {
  if (!running()) return;
  Schedule& schedule = world_.schedule;
  const auto local_rank =
      static_cast<uint32_t>(schedule.Bits() % workers_.size());
  Worker& worker = workers_[local_rank];
  if (!worker.alive || worker.stopped || std::exchange(worker.doomed, true))
    return;
  world_.checker.OnOwnFault(generation_, start_.first_rank() + local_rank);
  const bool raises = schedule.Percent(50);
  if (raises)
    Print(local_rank, "Traceback (most recent call last):\nValueError\n");
  // Its peers may well be seen to fail before it does.
  WorkerLater(
      schedule.Between(1, raises ? 4 * kSecond : 20 * kMillisecond),
      [=, this] { End(local_rank, raises ? 1 : 0, raises ? 0 : SIGSEGV); });
  DisturbPeers();
}

void FakeWorkers::HangOne() {
  if (!running() || !workers_[0].alive ||
      std::exchange(workers_[0].doomed, true))
    return;
  world_.checker.OnHang(generation_);
  if (world_.setup.reports_calls) {
    // A rank that hangs already is the one that the others wait for.
    if (std::ranges::any_of(world_.nodes, [this](FakeNode& other) {
          const FakeWorkers& theirs = other.workers();
          return theirs.generation_ == generation_ &&
                 theirs.workers_[0].hung_at;
        })) {
      workers_[0].doomed = false;
      return;
    }
    Resume();
    HoldUp(world_.setup.scripted || world_.schedule.Percent(70)
               ? Stall::Kind::kAbsent
               : Stall::Kind::kMismatch);
    world_.checker.OnCulprit(generation_, start_.first_rank());
  }
  workers_[0].hung_at = node_.Now();
}

void FakeWorkers::HoldUp(Stall::Kind kind) {
  world_.stalls.try_emplace(
      generation_, Stall{kind, start_.first_rank(), world_.schedule.now()});
}

void FakeWorkers::Resume() const { world_.stalls.erase(generation_); }

void FakeWorkers::ReportCalls() {
  const auto stall = world_.stalls.find(generation_);
  for (uint32_t i = 0; i < workers_.size(); ++i) {
    if (!workers_[i].alive) continue;
    CallSample sample =
        SampleOfCalls(start_.first_rank() + i, start_.world_size(),
                      stall != world_.stalls.end() ? &stall->second : nullptr,
                      world_.schedule.now());
    // The probe does not count the time for which it was suspended.
    if (stall != world_.stalls.end() && resumed_at_ > stall->second.began) {
      sample.still -= absl::Microseconds(
          resumed_at_ - std::max(suspended_at_, stall->second.began));
    }
    node_.ToAgent([i, sample](Agent& agent, absl::Time now) {
      agent.OnCallSample(i, sample, now);
    });
  }
}

void FakeWorkers::KeepReportingCalls() {
  WorkerLater(kSecond, [this] {
    ReportCalls();
    if (any_alive()) KeepReportingCalls();
  });
}

void FakeWorkers::DisturbPeers() {
  if (world_.setup.scripted) return;
  for (FakeNode& node : world_.nodes) node.workers().LosePeerIn(generation_);
}

void FakeWorkers::LosePeerIn(GenerationId generation) {
  if (generation != generation_) return;
  for (uint32_t i = 0; i < workers_.size(); ++i) {
    if (workers_[i].doomed || !world_.schedule.Percent(60)) continue;
    workers_[i].doomed = true;
    WorkerLater(world_.schedule.Between(1, 10 * kMillisecond), [this, i] {
      Print(i,
            "Traceback (most recent call last):\nConnection closed by peer\n");
      End(i, 1);
    });
  }
}

void FakeWorkers::Succeed() {
  if (!world_.checker.Hangs(generation_)) Resume();
  for (uint32_t i = 0; i < workers_.size(); ++i) {
    if (workers_[i].doomed) continue;
    WorkerLater(world_.schedule.Between(1, 100 * kMillisecond),
                [this, i] { End(i, 0); });
  }
}

bool FakeWorkers::any_alive() const {
  return std::ranges::any_of(workers_, &Worker::alive);
}

void FakeWorkers::End(uint32_t local_rank, int exit_code, int signal) {
  Worker& worker = workers_[local_rank];
  if (!std::exchange(worker.alive, false)) return;
  const uint32_t rank = start_.first_rank() + local_rank;
  world_.schedule.Trace(node_.name(), [&] {
    return absl::StrCat("rank ", rank, " ends with status ", exit_code,
                        ", signal ", signal);
  });
  world_.checker.OnWorkerEnd(generation_, exit_code == 0 && signal == 0);
  if (!any_alive()) world_.checker.OnRunning(generation_, node_.id(), false);
  world_.library_checker.OnWorkerEnd(generation_, rank);
  WorkerExit exit{.local_rank = local_rank,
                  .at = node_.Now(),
                  .was_stopped = worker.stopped,
                  .was_killed = killed_};
  exit.details.set_exit_code(exit_code);
  exit.details.set_signal(signal);
  node_.ToAgent([exit](Agent& agent, absl::Time now) {
    if (agent.library() != nullptr)
      agent.library()->store().OnSessionClosed(exit.local_rank);
    agent.OnWorkerExit(exit, now);
  });
  FinishSweep();
}

// Their calls to the library. A session's number is its local rank.

void FakeWorkers::UseLibrary() {
  for (uint32_t i = 0; i < workers_.size(); ++i) CallLibrary(i);
}

bool FakeWorkers::in_call() const {
  return std::ranges::any_of(
      workers_, [](const Worker& w) { return w.alive && w.in_call; });
}

void FakeWorkers::CallLibrary(uint32_t local_rank) {
  Worker& worker = workers_[local_rank];
  if (!worker.alive || worker.in_call || !running()) return;
  const uint32_t rank = start_.first_rank() + local_rank;
  auto request =
      world_.library_checker.NextCall(generation_, rank, worker.calls_made);
  if (!request) return;
  worker.in_call = true;
  request->set_timeout_ms(2 * world_.lease / kMillisecond);
  node_.ToAgent(
      [=, request = *std::move(request)](Agent& agent, absl::Time now) {
        agent.library()->OnRequest({.session = local_rank, .rank = rank},
                                   request, now);
      });
}

void FakeWorkers::Answer(uint64_t session, const proto::WorkerReply& reply) {
  WorkerLater(world_.schedule.Between(1, 2 * kMillisecond), [this, session,
                                                             reply] {
    Worker& worker = workers_[session];
    if (!worker.alive) return;
    worker.in_call = false;
    world_.library_checker.OnAnswer(generation_, start_.first_rank() + session,
                                    worker.calls_made++, reply);
    CallLibrary(session);
  });
}

}  // namespace muster::simulator
