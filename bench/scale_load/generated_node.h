#ifndef BENCH_SCALE_LOAD_GENERATED_NODE_H_
#define BENCH_SCALE_LOAD_GENERATED_NODE_H_

#include <bitset>
#include <cstdint>
#include <string>

#include "bench/scale_load/generated_link.h"
#include "bench/scale_load/load.h"
#include "launcher/core/agent/actions.h"
#include "launcher/runtime/node/agent_driver.h"

namespace muster::load {

// The real agent, with simulated workers that have no processes. Must live for
// as long as the loop runs.
class GeneratedNode : private WorkerActions, private NodeActions {
 public:
  // Each is called from the loop, and may call the node.
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void OnMessage(const proto::MasterMessage& message) = 0;
    virtual void OnStarted(GeneratedNode& node) = 0;
    virtual void OnVerdict(const proto::Verdict& verdict) = 0;
    virtual void OnEnded() = 0;
    // This one may not call the node.
    virtual void OnReply(const proto::WorkerReply& reply) = 0;
  };

  GeneratedNode(Loop& loop, const Options& options, uint32_t number,
                Observer& observer);

  void Join();
  // As the library would, in one worker.
  void Request(uint32_t local_rank, proto::WorkerRequest request);
  void ExitWorker(uint32_t local_rank, int status);
  void FinishWork();

  const proto::Start& start() const { return start_; }
  GeneratedLink& link() { return link_; }

 private:
  void RunPreflight() override {}
  void SetLease(const WorkerLease& lease) override {
    lease_timer_.StartAt(lease.end);
  }
  void StartWorkers(const proto::Start& start) override;
  void StopWorker(uint32_t local_rank, int signal) override;
  void SignalWorkers(int /*signal*/) override {}
  void Sweep(absl::Duration grace) override;
  void Answer(uint64_t /*session*/, const proto::WorkerReply& reply) override {
    observer_.OnReply(reply);
  }
  void CollectStacks() override {}
  void FailCalls(const std::string& reason) override;

  uint32_t OpenLinkPort(uint64_t /*key*/) override { return 0; }
  void CloseLinkPort() override {}
  void MeasureLinks(const proto::LinkTest& /*test*/) override {}
  absl::StatusOr<StoreOffer> ResetStore(
      const proto::Prepare& /*prepare*/) override {
    return StoreOffer{.port = 1};
  }
  void Say(const std::string& /*line*/) override {}
  void Report(const proto::Verdict& verdict) override;
  void Exit(int status, const std::string& reason) override;

  void EndWorker(WorkerExit exit);

  Loop& loop_;
  const Options& options_;
  const uint32_t number_;
  Observer& observer_;
  AgentDriver agent_;
  GeneratedLink link_;
  Timer lease_timer_;

  proto::Start start_;
  std::bitset<kWorkersPerNode> running_;
  uint64_t requests_ = 0;
};

}  // namespace muster::load

#endif  // BENCH_SCALE_LOAD_GENERATED_NODE_H_
