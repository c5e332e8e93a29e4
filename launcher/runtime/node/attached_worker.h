#ifndef LAUNCHER_RUNTIME_NODE_ATTACHED_WORKER_H_
#define LAUNCHER_RUNTIME_NODE_ATTACHED_WORKER_H_

#include <cstdint>
#include <string>

#include "launcher/base/event/channel.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/node/agent_driver.h"
#include "launcher/runtime/node/options.h"
#include "launcher/runtime/node/unspawned_workers.h"

namespace muster {

// The process that started this agent for itself, through the library. It is
// not our child, so it is never signalled: it is told that the job has failed.
// It has succeeded if it detaches before its socket closes.
class AttachedWorker : public UnspawnedWorkers {
 public:
  // The worker's Attach, with this id, has been read from `socket`.
  AttachedWorker(Loop& loop, const NodeOptions& options, AgentDriver& agent,
                 UniqueFd socket, uint64_t attach_id);

  void StartWorkers(const proto::Start& start) override;
  void StopWorker(uint32_t local_rank, int signal) override;
  void Sweep(absl::Duration grace) override;
  void Answer(uint64_t /*session*/, const proto::WorkerReply& reply) override {
    channel_.Send(reply.SerializeAsString());
  }
  void FailCalls(const std::string& reason) override;

  std::shared_ptr<const WatchedGeneration> watched() const override {
    return watched_;
  }
  pid_t PidOf(uint32_t /*local_rank*/) const override {
    return exited_ ? 0 : options_.self().pid();
  }

  bool PrintsVerdicts() const override { return false; }
  void Finish(const std::string& failure, int status,
              std::function<void()> done) override;

 private:
  void OnRequest(const std::string& bytes);
  void OnClosed();
  void ReportExit(int exit_code);
  void Fail(const absl::Status& status);

  Loop& loop_;
  const NodeOptions& options_;
  AgentDriver& agent_;
  Channel channel_;
  uint64_t attach_id_;  // 0 once answered
  KeyRelay::Client client_;
  absl::Status failure_;
  const std::shared_ptr<WatchedGeneration> watched_ =
      std::make_shared<WatchedGeneration>();
  bool stopped_ = false;
  bool exited_ = false;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_ATTACHED_WORKER_H_
