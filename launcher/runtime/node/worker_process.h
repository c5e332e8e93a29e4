#ifndef LAUNCHER_RUNTIME_NODE_WORKER_PROCESS_H_
#define LAUNCHER_RUNTIME_NODE_WORKER_PROCESS_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "launcher/core/agent/actions.h"
#include "launcher/runtime/output/log_folders.h"
#include "launcher/runtime/output/relay.h"
#include "launcher/runtime/process/keeper_client.h"
#include "launcher/runtime/steering/watched_workers.h"

namespace muster {

// One spawned worker: its output, its signs of life and its final error.
class WorkerProcess {
 public:
  explicit WorkerProcess(WorkerFiles files) : files_(std::move(files)) {}

  // Fails if there are no descriptors left for its output. `socket` is for a
  // `spawn` that has a socket_fd.
  absl::Status Start(Loop& loop, KeeperClient& keeper, Writer& file_writer,
                     proto::KeeperRequest::Spawn spawn, UniqueFd socket,
                     KeeperClient::OnExit on_exit);

  KeeperClient::ProcessHandle handle() const { return handle_; }
  const WorkerFiles& files() const { return files_; }
  // Call right after Start.
  WatchedWorker Watch(uint32_t rank, uint32_t device) const;

  // All but the local rank is filled in.
  WorkerExit ToWorkerExit(const proto::KeeperEvent::Exited& exit) const;

  // As in WorkerActions.
  Evidence ReadEvidence();
  SignsOfLife Look() const;

  void CopyWindowSize() const;
  // Passes on the rest of its output, once all its descendants are gone.
  void Finish();

 private:
  const WorkerFiles files_;
  std::string program_;
  KeeperClient::ProcessHandle handle_ = 0;
  // stdout and stderr, or one for both.
  std::vector<std::unique_ptr<Relay>> relays_;
  std::optional<absl::Time> untouched_at_;  // the heartbeat file's first time
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_WORKER_PROCESS_H_
