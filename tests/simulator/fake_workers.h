#ifndef TESTS_SIMULATOR_FAKE_WORKERS_H_
#define TESTS_SIMULATOR_FAKE_WORKERS_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "launcher/core/agent/actions.h"
#include "launcher/core/agent/lease_guard.h"
#include "tests/simulator/checker.h"
#include "tests/simulator/fake_calls.h"
#include "tests/simulator/fake_loop.h"

namespace muster::simulator {

class FakeNode;
struct World;

// A node's keeper, with the real LeaseGuard, and its workers. They go on while
// the agent is frozen or dead.
class FakeWorkers : public WorkerActions {
 public:
  struct Worker {
    bool alive = true;
    bool stopped = false;  // by muster
    bool doomed = false;   // it is about to fail, or hangs
    bool ignores_signals = false;
    std::optional<absl::Time> hung_at;
    Tail stderr_tail;
    uint32_t calls_made = 0;  // to the library
    bool in_call = false;
    std::vector<std::pair<Micros, int>> signals;  // that it got, and when
  };

  FakeWorkers(World& world, FakeNode& node) : world_(world), node_(node) {}

  void RunPreflight() override;
  void SetLease(const WorkerLease& lease) override;
  void SetDeathNotice(const proto::Address& master,
                      const proto::AgentMessage& notice) override {
    death_notice_ = {master, notice};
  }
  void StartWorkers(const proto::Start& start) override;
  void StopWorker(uint32_t local_rank, int signal) override;
  void SignalWorkers(int signal) override;
  void Sweep(absl::Duration grace) override;
  absl::Time WritingUntil(uint32_t local_rank) override;
  Evidence EvidenceOn(uint32_t local_rank) override {
    return {.stderr_tail = workers_[local_rank].stderr_tail};
  }
  SignsOfLife LookAt(uint32_t local_rank) override;
  void CollectStacks() override;
  void AskForCalls() override {
    WorkerLater(kMillisecond, [this] { ReportCalls(); });
  }
  void Answer(uint64_t session, const proto::WorkerReply& reply) override;
  void FailCalls(const std::string& /*reason*/) override {}
  SnapshotActions* snapshots() override { return &loop_; }

  // What workers do.
  void Print(uint32_t local_rank, const std::string& text);
  void End(uint32_t local_rank, int exit_code, int signal = 0);
  // One fails: at once, or slowly after a traceback.
  void FailOne();
  void HangOne();
  // With Setup::reports_calls, the first worker holds all ranks up. It shows
  // life, and Resume ends that.
  void HoldUp(Stall::Kind kind);
  void Resume() const;
  void Succeed();
  // Each makes the calls that the library checker has for it.
  void UseLibrary();
  void IgnoreSignals();

  // What happens to the node.
  void OnAgentDied();
  void PowerOff();
  void SetSuspended(bool suspended);
  // The node has had a signal, which need not wait for a checkpoint.
  void OnSignalled() { signalled_ = true; }
  void SetNextPreflightFails(bool fails) { preflight_fails_ = fails; }

  bool any_alive() const;
  bool in_call() const;
  bool running() const { return any_alive() && !suspended_ && !paused_; }
  const Worker& at(uint32_t local_rank) const {
    return workers_.at(local_rank);
  }
  GenerationId generation() const { return generation_; }
  const proto::Start& start() const { return start_; }

  FakeLoop& loop() { return loop_; }

  // These two do nothing if another generation has begun by then. The first
  // waits while the keeper is suspended, the second also while workers pause.
  void KeeperLater(Micros delay, std::function<void()> action);
  void WorkerLater(Micros delay, std::function<void()> action);

 private:
  void EnforceLease();
  void SetPaused(bool paused);
  void Continue();
  void RunWorkers();
  void Signal(uint32_t local_rank, int signal);
  void KillAll();
  void FinishSweep();
  void DisturbPeers();
  void ReportCalls();
  void KeepReportingCalls();
  void LosePeerIn(GenerationId generation);
  void CallLibrary(uint32_t local_rank);

  World& world_;
  FakeNode& node_;
  FakeLoop loop_{world_, node_, *this};

  GenerationId generation_;
  proto::Start start_;
  std::vector<Worker> workers_;
  LeaseGuard lease_;
  uint64_t lease_checks_ = 0;
  std::optional<std::pair<proto::Address, proto::AgentMessage>> death_notice_;
  // Of the first worker. It is drawn when the agent first asks.
  std::optional<absl::Time> writing_until_;

  bool suspended_ = false;
  bool paused_ = false;
  // Workers show no life between these times.
  absl::Time idle_from_ = absl::InfinitePast();
  absl::Time idle_until_ = absl::InfinitePast();
  Micros suspended_at_ = 0;
  Micros resumed_at_ = 0;
  std::vector<std::function<void()>> keepers_backlog_;
  std::deque<std::function<void()>> workers_backlog_;

  bool agent_died_ = false;
  bool signalled_ = false;
  bool sweeping_ = false;
  bool killed_ = false;
  bool preflight_fails_ = false;
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_FAKE_WORKERS_H_
