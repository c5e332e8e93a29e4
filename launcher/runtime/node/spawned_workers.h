#ifndef LAUNCHER_RUNTIME_NODE_SPAWNED_WORKERS_H_
#define LAUNCHER_RUNTIME_NODE_SPAWNED_WORKERS_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "launcher/base/event/loop.h"
#include "launcher/runtime/frameworks/framework.h"
#include "launcher/runtime/node/agent_driver.h"
#include "launcher/runtime/node/library_socket.h"
#include "launcher/runtime/node/mpi_server.h"
#include "launcher/runtime/node/name_check.h"
#include "launcher/runtime/node/options.h"
#include "launcher/runtime/node/worker_process.h"
#include "launcher/runtime/node/workers.h"
#include "launcher/runtime/node/write_watch.h"
#include "launcher/runtime/output/console.h"
#include "launcher/runtime/output/log_folders.h"
#include "launcher/runtime/process/keeper_client.h"
#include "launcher/runtime/warm/preloader.h"

namespace muster {

// Runs the user's command through the keeper. Must be made before any thread,
// and live for as long as the loop runs.
class SpawnedWorkers : public Workers {
 public:
  SpawnedWorkers(Loop& loop, const NodeOptions& options, AgentDriver& agent,
                 Outputs& outputs, KeeperProcess keeper, LogFolders folders);

  void RunPreflight() override;
  void SetLease(absl::Time end) override { keeper_.SetLease(end); }
  void StartWorkers(const proto::Start& start) override;
  void StopWorker(uint32_t local_rank, int signal) override;
  void SignalWorkers(int signal) override;
  void Sweep(absl::Duration grace) override { SweepAfterSuccess({}, grace); }
  void SweepAfterSuccess(absl::Duration patience,
                         absl::Duration grace) override;
  absl::Time WritingUntil(uint32_t local_rank) override;
  void NoteWriter(uint32_t local_rank) override;
  absl::Time RaisedAt(uint32_t local_rank) override;
  void CollectStacks() override;
  void FailCalls(const std::string& reason) override;

  Gateway* gateway() override;
  bool PrintsVerdicts() const override { return true; }
  void Finish(const std::string& failure, int status,
              std::function<void()> done) override;

  std::shared_ptr<const WatchedGeneration> watched() const override {
    return watched_;
  }
  pid_t PidOf(uint32_t local_rank) const override;
  bool AreOurChildren() const override { return true; }
  void SignalWorker(uint32_t local_rank, int signal) override;
  void TakeStacks(const std::map<uint32_t, pid_t>& pids_by_rank,
                  OnStacks done) override;

  void OnWindowResized();

 private:
  proto::KeeperRequest::Spawn CommandFor(uint32_t local_rank,
                                         uint32_t gpu) const;
  void Preload();
  void CollectStackOfImport();
  proto::KeeperRequest::Spawn SpawnRequest(const proto::Start& start,
                                           uint32_t local_rank,
                                           const Environment& shared) const;
  void StartWorker(const proto::Start& start, uint32_t local_rank,
                   const Environment& shared);
  absl::Status CheckStartable(const proto::Start& start) const;
  void OnExit(uint32_t local_rank, const proto::KeeperEvent::Exited& exit,
              const MpiServer::Remark& remark);
  void ReportExit(const WorkerExit& exit);
  void NoteSurvivors(const std::string& survivors);
  void CheckForSilence();

  Loop& loop_;
  const NodeOptions& options_;
  const Framework& framework_;
  AgentDriver& agent_;
  Outputs& outputs_;
  KeeperClient keeper_;
  LogFolders folders_;
  NameCheck names_;
  std::optional<Preloader> preloader_;

  // Of the present generation.
  std::deque<WorkerProcess> processes_;
  std::shared_ptr<WatchedGeneration> watched_ =
      std::make_shared<WatchedGeneration>();
  std::unique_ptr<LibrarySocket> library_;
  std::optional<WriteWatch> writes_;
  std::optional<MpiServer> mpi_;
  uint32_t first_rank_ = 0;
  std::string master_addr_;
  uint64_t oom_kills_ = 0;
  absl::Time last_exit_ = absl::InfinitePast();  // a sign of life too
  Timer silence_timer_;

  std::unique_ptr<Relay> preflight_output_;
  KeeperClient::ProcessHandle preflight_ = 0;
  Timer preflight_timer_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_SPAWNED_WORKERS_H_
