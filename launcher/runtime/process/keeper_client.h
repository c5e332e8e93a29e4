#ifndef LAUNCHER_RUNTIME_PROCESS_KEEPER_CLIENT_H_
#define LAUNCHER_RUNTIME_PROCESS_KEEPER_CLIENT_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "launcher/base/event/channel.h"
#include "launcher/base/event/loop.h"
#include "launcher/core/agent/lease_guard.h"
#include "launcher/runtime/process/keeper.h"
#include "launcher/runtime/process/process_tree.h"
#include "proto/keeper.pb.h"

namespace muster {

// The agent's end of the keeper. If the keeper dies, this takes over its
// descendants, and every promise below still holds. No callback is made from
// within a call. Must live for as long as the loop runs.
class KeeperClient {
 public:
  using ProcessHandle = uint32_t;
  using OnExit = ProcessTree::OnExit;
  using OnNews = std::function<void(const proto::KeeperEvent::TemplateNews&)>;

  KeeperClient(Loop& loop, KeeperProcess keeper,
               std::function<void()> on_lease_expired,
               std::function<void()> on_keeper_died,
               ProcessTree::OnRemark on_remark);

  // `on_exit` is called once, before the end of the next sweep.
  ProcessHandle Spawn(proto::KeeperRequest::Spawn spawn,
                      std::vector<UniqueFd> descriptors, OnExit on_exit);
  // 0 unless it is running.
  pid_t Pid(ProcessHandle process) const;
  void Signal(ProcessHandle process, int signal);
  void Stop(ProcessHandle process, int signal);

  // From then on, workers start only at ForkWorkers. Until they have, they
  // have no pid, and can be stopped but not signalled.
  void StartTemplate(proto::KeeperRequest::Template start,
                     std::vector<UniqueFd> descriptors, OnNews on_news);
  void ForkWorkers();
  void GiveUpTemplate(const std::string& why);

  // See ProcessTree::Sweep. A second call during a sweep ends the `patience`
  // wait and may shorten the grace. Only the first call is answered.
  void Sweep(absl::Duration grace, ProcessTree::OnSwept on_swept,
             absl::Duration patience = {});

  void SetLease(const WorkerLease& lease);
  void SetDeathNotice(proto::KeeperRequest::DeathNotice notice);
  void SetCleanup(absl::Duration grace, const std::string& scratch_folder);

  // Lets the keeper clean up and exit, and calls back when it has.
  void Dismiss(std::function<void()> on_gone);

 private:
  struct Process {
    OnExit on_exit;
    pid_t pid = 0;
  };

  void Send(const proto::KeeperRequest& request,
            std::vector<UniqueFd> descriptors = {});
  void SendSignal(ProcessHandle process, int signal, bool stops);
  void OnEvent(const std::string& bytes);
  void OnClosed();
  void ReportExit(proto::KeeperEvent::Exited exit);
  void ReportAllKilled(bool by_us);
  void SweepInKeepersPlace();
  void KillKeeperIfStuck();
  void FinishSweep(const std::string& survivors);

  Loop& loop_;
  const pid_t keeper_pid_;
  ProcessTree tree_;
  Channel channel_;
  std::function<void()> on_lease_expired_;
  std::function<void()> on_keeper_died_;
  ProcessTree::OnRemark on_remark_;
  std::function<void()> on_gone_;
  ProcessTree::OnSwept on_swept_;
  OnNews on_news_;
  // The keeper can be stuck, as in an exec from a mount that hangs.
  Timer overdue_timer_;
  bool overdue_ = false;

  std::map<ProcessHandle, Process> processes_;
  ProcessHandle last_handle_ = 0;
  absl::Duration grace_;
  absl::Time lease_end_ = absl::InfiniteFuture();
  std::string scratch_folder_;
  bool keeper_died_ = false;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_PROCESS_KEEPER_CLIENT_H_
