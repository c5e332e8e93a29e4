#include "launcher/runtime/process/keeper_client.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <utility>

namespace muster {

using proto::KeeperEvent;
using proto::KeeperRequest;

constexpr absl::Duration kAnswerTime = absl::Seconds(5);

KeeperClient::KeeperClient(Loop& loop, KeeperProcess keeper,
                           std::function<void()> on_lease_expired,
                           std::function<void()> on_keeper_died,
                           ProcessTree::OnRemark on_remark)
    : loop_(loop),
      keeper_pid_(keeper.pid),
      tree_(
          loop, std::move(keeper.ignored), [](const KeeperEvent::Exited&) {},
          on_remark),
      channel_(
          loop, std::move(keeper.socket),
          [this](const std::string& bytes) { OnEvent(bytes); },
          [this] { OnClosed(); }),
      on_lease_expired_(std::move(on_lease_expired)),
      on_keeper_died_(std::move(on_keeper_died)),
      on_remark_(std::move(on_remark)),
      overdue_timer_(loop, [this] { KillKeeperIfStuck(); }) {}

KeeperClient::ProcessHandle KeeperClient::Spawn(
    KeeperRequest::Spawn spawn, std::vector<UniqueFd> descriptors,
    OnExit on_exit) {
  processes_[++last_handle_] = {.on_exit = std::move(on_exit)};
  spawn.set_id(last_handle_);
  KeeperRequest request;
  *request.mutable_spawn() = std::move(spawn);
  Send(request, std::move(descriptors));
  if (keeper_died_) loop_.Post([this] { ReportAllKilled(/*by_us=*/true); });
  return last_handle_;
}

pid_t KeeperClient::Pid(ProcessHandle process) const {
  const auto found = processes_.find(process);
  return found == processes_.end() ? 0 : found->second.pid;
}

void KeeperClient::Signal(ProcessHandle process, int signal) {
  SendSignal(process, signal, /*stops=*/false);
}

void KeeperClient::Stop(ProcessHandle process, int signal) {
  SendSignal(process, signal, /*stops=*/true);
}

void KeeperClient::SendSignal(ProcessHandle process, int signal, bool stops) {
  KeeperRequest request;
  request.mutable_signal()->set_id(process);
  request.mutable_signal()->set_signal(signal);
  request.mutable_signal()->set_stops(stops);
  Send(request);
}

void KeeperClient::StartTemplate(KeeperRequest::Template start,
                                 std::vector<UniqueFd> descriptors,
                                 OnNews on_news) {
  on_news_ = std::move(on_news);
  KeeperRequest request;
  *request.mutable_start_template() = std::move(start);
  Send(request, std::move(descriptors));
}

void KeeperClient::ForkWorkers() {
  KeeperRequest request;
  request.set_fork_workers(true);
  Send(request);
}

void KeeperClient::GiveUpTemplate(const std::string& why) {
  KeeperRequest request;
  request.set_give_up_template(why);
  Send(request);
}

void KeeperClient::Sweep(absl::Duration grace, ProcessTree::OnSwept on_swept,
                         absl::Duration patience) {
  KeeperRequest request;
  if (on_swept_) {
    grace_ = std::min(grace_, grace);
    request.mutable_hurry()->set_grace_us(absl::ToInt64Microseconds(grace_));
    overdue_timer_.Start(grace_ + kAnswerTime);
  } else {
    grace_ = grace;
    overdue_timer_.Start(grace + kAnswerTime);
    on_swept_ = std::move(on_swept);
    request.mutable_sweep()->set_grace_us(absl::ToInt64Microseconds(grace));
    request.mutable_sweep()->set_patience_us(
        absl::ToInt64Microseconds(patience));
  }
  Send(request);
  if (keeper_died_) loop_.Post([this] { SweepInKeepersPlace(); });
}

void KeeperClient::SetLease(const WorkerLease& lease) {
  lease_end_ = lease.end;
  KeeperRequest request;
  request.mutable_lease()->set_end_us(absl::ToUnixMicros(lease.end));
  request.mutable_lease()->set_length_us(
      absl::ToInt64Microseconds(lease.length));
  Send(request);
}

void KeeperClient::SetDeathNotice(KeeperRequest::DeathNotice notice) {
  KeeperRequest request;
  *request.mutable_death_notice() = std::move(notice);
  Send(request);
}

void KeeperClient::SetCleanup(absl::Duration grace,
                              const std::string& scratch_folder) {
  scratch_folder_ = scratch_folder;
  KeeperRequest request;
  request.mutable_cleanup()->set_grace_us(absl::ToInt64Microseconds(grace));
  request.mutable_cleanup()->set_scratch_folder(scratch_folder);
  Send(request);
}

void KeeperClient::Dismiss(std::function<void()> on_gone) {
  on_gone_ = std::move(on_gone);
  SetDeathNotice({});
  channel_.FinishSending();
  if (keeper_died_) loop_.Post([this] { OnClosed(); });
}

void KeeperClient::Send(const KeeperRequest& request,
                        std::vector<UniqueFd> descriptors) {
  // Descriptors that do not fit into one message are sent ahead, with empty
  // requests.
  while (descriptors.size() > Channel::kMaxDescriptors) {
    std::vector<UniqueFd> first;
    first.push_back(std::move(descriptors.front()));
    descriptors.erase(descriptors.begin());
    channel_.Send("", std::move(first));
  }
  channel_.Send(request.SerializeAsString(), std::move(descriptors));
}

void KeeperClient::OnEvent(const std::string& bytes) {
  KeeperEvent event;
  if (!event.ParseFromString(bytes)) return;
  if (event.has_started()) {
    processes_.at(event.started().id()).pid = event.started().pid();
  } else if (event.has_exited()) {
    ReportExit(event.exited());
  } else if (event.has_swept()) {
    FinishSweep(event.swept().survivors());
  } else if (event.has_lease_expired()) {
    on_lease_expired_();
  } else if (event.has_template_news()) {
    on_news_(event.template_news());
  } else if (event.has_remark()) {
    on_remark_(event.remark());
  }
}

void KeeperClient::OnClosed() {
  if (on_gone_) {
    std::error_code ignored;
    if (keeper_died_) {
      std::filesystem::remove_all(scratch_folder_, ignored);
    } else {
      // Its socket has closed, so it is exiting.
      waitpid(keeper_pid_, nullptr, 0);
    }
    return on_gone_();
  }
  keeper_died_ = true;
  on_keeper_died_();
  // Its children had SIGKILL as their parent-death signal.
  ReportAllKilled(/*by_us=*/false);
  SweepInKeepersPlace();
}

void KeeperClient::ReportExit(KeeperEvent::Exited exit) {
  const auto process = processes_.extract(exit.id());
  if (process.empty()) return;
  exit.set_pid(process.mapped().pid);
  process.mapped().on_exit(exit);
}

void KeeperClient::ReportAllKilled(bool by_us) {
  while (!processes_.empty()) {
    KeeperEvent::Exited exit;
    exit.set_id(processes_.begin()->first);
    exit.set_signal(SIGKILL);
    exit.set_at_us(absl::ToUnixMicros(MonotonicNow()));
    exit.set_was_stopped(by_us);
    exit.set_was_killed(by_us);
    ReportExit(exit);
  }
}

void KeeperClient::SweepInKeepersPlace() {
  if (!on_swept_) return;
  tree_.Sweep(
      /*patience=*/{}, std::min(grace_, lease_end_ - MonotonicNow()),
      [this](const std::string& survivors) { FinishSweep(survivors); });
}

void KeeperClient::KillKeeperIfStuck() {
  // Only at the second look: the whole job may just be resuming from a
  // suspension.
  if (!std::exchange(overdue_, true))
    return overdue_timer_.Start(absl::Seconds(1));
  overdue_ = false;
  for (const ProcessInfo& process : Descendants(getpid())) {
    if (!keeper_died_ && process.id.pid == keeper_pid_ &&
        (process.state == 'D' || process.state == 'T')) {
      SignalProcess(process, SIGKILL);
    }
  }
  overdue_timer_.Start(kAnswerTime);
}

void KeeperClient::FinishSweep(const std::string& survivors) {
  overdue_timer_.Cancel();
  overdue_ = false;
  ReportAllKilled(/*by_us=*/true);
  if (on_swept_) std::exchange(on_swept_, nullptr)(survivors);
}

}  // namespace muster
