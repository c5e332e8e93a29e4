#ifndef TESTS_SIMULATOR_FAKE_WORKERS_H_
#define TESTS_SIMULATOR_FAKE_WORKERS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/core/agent/actions.h"
#include "tests/simulator/checker.h"

namespace muster::simulator {

class FakeNode;
struct World;

// A node's keeper and workers. They go on while the agent is frozen or dead.
class FakeWorkers : public WorkerActions {
 public:
  FakeWorkers(World& world, FakeNode& node, uint32_t count)
      : world_(world), node_(node), count_(count) {}

  void RunPreflight() override;
  void SetLease(absl::Time end) override;
  void StartWorkers(const proto::Start& start) override;
  void StopWorker(uint32_t local_rank, int signal) override;
  void SignalWorkers(int /*signal*/) override {}
  void Sweep(absl::Duration grace) override;
  absl::Time RaisedAt(uint32_t local_rank) override;
  absl::Time WritingUntil(uint32_t local_rank) override;
  void CollectStacks() override;
  void FailCalls(const std::string& /*reason*/) override {}

  // A worker fails: at once, or slowly after a traceback.
  void FailOne();
  void Hang();
  void LosePeerIn(GenerationId generation);
  void Succeed();
  void KillAll();
  // The node has had a signal, which need not wait for a checkpoint.
  void OnSignalled() { signalled_ = true; }
  void SetNextPreflightFails(bool fails) { preflight_fails_ = fails; }

  bool any_alive() const;

 private:
  struct Worker {
    bool alive = true;
    bool stopped = false;
    bool doomed = false;
    absl::Time raised_at = absl::InfinitePast();
  };

  // Does nothing if another generation has begun by then.
  void Later(Micros delay, std::function<void()> action);
  void End(uint32_t local_rank, int exit_code, int signal, bool blames_peer);
  void Signal(uint32_t local_rank, int signal);
  void FinishSweep();
  void DisturbPeers();

  World& world_;
  FakeNode& node_;
  const uint32_t count_;

  GenerationId generation_;
  proto::Start start_;
  std::vector<Worker> workers_;
  absl::Time lease_end_;
  // Of the first worker. It is drawn when the agent first asks.
  std::optional<absl::Time> writing_until_;
  bool signalled_ = false;
  bool sweeping_ = false;
  bool killed_ = false;
  bool preflight_fails_ = false;
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_FAKE_WORKERS_H_
