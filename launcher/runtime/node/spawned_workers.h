#ifndef LAUNCHER_RUNTIME_NODE_SPAWNED_WORKERS_H_
#define LAUNCHER_RUNTIME_NODE_SPAWNED_WORKERS_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "launcher/base/event/loop.h"
#include "launcher/runtime/frameworks/framework.h"
#include "launcher/runtime/health/hardware_watch.h"
#include "launcher/runtime/node/agent_driver.h"
#include "launcher/runtime/node/library_socket.h"
#include "launcher/runtime/node/mpi_server.h"
#include "launcher/runtime/node/name_check.h"
#include "launcher/runtime/node/options.h"
#include "launcher/runtime/node/preflight.h"
#include "launcher/runtime/node/ras_watch.h"
#include "launcher/runtime/node/worker_process.h"
#include "launcher/runtime/node/workers.h"
#include "launcher/runtime/node/write_watch.h"
#include "launcher/runtime/output/console.h"
#include "launcher/runtime/output/log_folders.h"
#include "launcher/runtime/probe/call_socket.h"
#include "launcher/runtime/process/keeper_client.h"
#include "launcher/runtime/snapshots/snapshot_host.h"
#include "launcher/runtime/warm/preloader.h"

namespace muster {

// Runs the user's command through the keeper. Must be made before any thread,
// and live for as long as the loop runs.
class SpawnedWorkers : public Workers {
 public:
  SpawnedWorkers(Loop& loop, const NodeOptions& options, AgentDriver& agent,
                 Outputs& outputs, KeeperProcess keeper, LogFolders folders);

  void RunPreflight() override;
  void SetLease(const WorkerLease& lease) override { keeper_.SetLease(lease); }
  void SetDeathNotice(const proto::Address& master,
                      const proto::AgentMessage& notice) override;
  void StartWorkers(const proto::Start& start) override;
  void StopWorker(uint32_t local_rank, int signal) override;
  void SignalWorkers(int signal) override;
  void Sweep(absl::Duration grace) override { SweepAfterSuccess({}, grace); }
  void SweepAfterSuccess(absl::Duration patience,
                         absl::Duration grace) override;
  absl::Time WritingUntil(uint32_t local_rank) override;
  void NoteWriter(uint32_t local_rank) override;
  Evidence EvidenceOn(uint32_t local_rank) override {
    return local_rank < processes_.size()
               ? processes_[local_rank].ReadEvidence()
               : Evidence();
  }
  uint64_t OutOfMemoryKills() override;
  SignsOfLife LookAt(uint32_t local_rank) override;
  StartUpProgress LookAtStartUp(uint32_t local_rank) override;
  absl::Time LastImportOutput() override;
  void CollectStacks() override;
  void CollectAwaitedStacks(const proto::AwaitedStacks& request) override;
  void AskForCalls() override {
    if (calls_) calls_->AskForCalls();
  }
  void Answer(uint64_t session, const proto::WorkerReply& reply) override;
  void FailCalls(const std::string& reason) override;
  bool IsPreloading() override { return preloader_ && !preloader_->ready(); }
  SnapshotActions* snapshots() override { return &snapshots_; }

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
  // spawned_workers_diagnosis.cc
  void WatchCalls(const proto::Start& start);
  // Calls back once the agent has them.
  void ReportHardwareFaults(std::function<void()> done);
  void CollectStackOfImport();

  void StartWorker(const proto::Start& start, uint32_t local_rank,
                   Environment variables);
  Environment ProbeVariables() const;
  absl::Status CheckStartable(const proto::Start& start) const;
  void OnExit(uint32_t local_rank, const proto::KeeperEvent::Exited& exit,
              const MpiServer::Remark& remark);
  void ReportExit(const WorkerExit& exit);
  void NoteSurvivors(const std::string& survivors);

  Loop& loop_;
  const NodeOptions& options_;
  const Framework& framework_;
  AgentDriver& agent_;
  Outputs& outputs_;
  KeeperClient keeper_;
  LogFolders folders_;
  NameCheck names_;
  Preflight preflight_;
  std::optional<Preloader> preloader_;
  SnapshotHost snapshots_;
  std::optional<HardwareWatch>
      hardware_;  // made late, since it may start threads

  // Of the present generation.
  std::deque<WorkerProcess> processes_;
  std::shared_ptr<WatchedGeneration> watched_ =
      std::make_shared<WatchedGeneration>();
  std::unique_ptr<LibrarySocket> library_;
  std::optional<CallSocket> calls_;
  std::optional<RasWatch> ras_;
  std::optional<WriteWatch> writes_;
  std::optional<MpiServer> mpi_;
  uint32_t first_rank_ = 0;
  std::string master_addr_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_SPAWNED_WORKERS_H_
