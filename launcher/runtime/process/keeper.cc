#include "launcher/runtime/process/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <future>
#include <map>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/environment.h"
#include "launcher/base/event/channel.h"
#include "launcher/base/event/loop.h"
#include "launcher/base/files.h"
#include "launcher/core/agent/lease_guard.h"
#include "launcher/runtime/process/process_tree.h"
#include "launcher/runtime/process/spawn.h"
#include "launcher/runtime/process/template_process.h"
#include "proto/keeper.pb.h"

namespace muster {
namespace {

using proto::KeeperEvent;
using proto::KeeperRequest;

// Copies the workers' stdouts and stderrs, which alternate, to our own.
void RelayOutput(const std::vector<UniqueFd>& outputs) {
  std::vector<pollfd> fds;
  fds.reserve(outputs.size());
  for (const UniqueFd& fd : outputs) fds.push_back({fd.get(), POLLIN, 0});
  std::array<char, 65536> buffer{};
  size_t open = fds.size();
  while (open > 0 && poll(fds.data(), fds.size(), -1) >= 0) {
    for (size_t i = 0; i < fds.size(); ++i) {
      if (fds[i].revents == 0) continue;
      const ssize_t size = read(fds[i].fd, buffer.data(), buffer.size());
      if (size > 0) {
        WriteFully(i % 2 == 0 ? STDOUT_FILENO : STDERR_FILENO,
                   {buffer.data(), static_cast<size_t>(size)});
      } else if (size == 0 || errno != EAGAIN) {
        fds[i].fd = -1;
        --open;
      }
    }
  }
}

KeeperEvent::Exited NeverStarted(uint32_t id) {
  KeeperEvent::Exited exit;
  exit.set_id(id);
  exit.set_at_us(absl::ToUnixMicros(MonotonicNow()));
  return exit;
}

class Keeper {
 public:
  Keeper(Loop& loop, UniqueFd socket, NoticeSender send_notice)
      : loop_(loop),
        send_notice_(send_notice),
        channel_(
            loop, std::move(socket),
            [this](const std::string& bytes) { OnRequest(bytes); },
            [this] { OnAgentGone(); }),
        tree_(
            loop, {},
            [this](const KeeperEvent::Exited& exit) { ReportExit(exit); },
            [this](const std::string& remark) {
              KeeperEvent event;
              event.set_remark(remark);
              channel_.Send(event.SerializeAsString());
            }),
        lease_timer_(loop, [this] { EnforceLease(); }) {}

 private:
  // Owns the descriptors that the options name.
  struct Launch {
    SpawnOptions options;
    UniqueFd out;
    UniqueFd err;
    UniqueFd socket;
  };

  void OnRequest(const std::string& bytes) {
    KeeperRequest request;
    if (!request.ParseFromString(bytes)) return;
    if (paused_ && HoldBack(request)) return deferred_.push_back(bytes);
    if (paused_ && (request.has_sweep() || request.has_hurry()))
      OnLeaseExpired();
    if (request.has_spawn()) {
      OnSpawn(request.spawn());
    } else if (request.has_signal() && request.signal().stops()) {
      Stop(request.signal().id(), request.signal().signal());
    } else if (request.has_signal()) {
      tree_.Signal(request.signal().id(), request.signal().signal());
    } else if (request.has_sweep()) {
      Sweep(absl::Microseconds(request.sweep().grace_us()),
            absl::Microseconds(request.sweep().patience_us()));
    } else if (request.has_hurry() && tree_.sweeping()) {
      Sweep(absl::Microseconds(request.hurry().grace_us()));
    } else if (request.has_lease()) {
      lease_.Renew({absl::FromUnixMicros(request.lease().end_us()),
                    absl::Microseconds(request.lease().length_us())});
      if (lease_timer_.active()) EnforceLease();
    } else if (request.has_death_notice()) {
      death_notice_ = request.death_notice();
    } else if (request.has_cleanup()) {
      cleanup_ = request.cleanup();
    } else if (request.has_start_template()) {
      StartTemplate(request.start_template());
    } else if (request.has_fork_workers() && template_) {
      template_->Fork(waiting_.size());
    } else if (request.has_give_up_template() && template_) {
      template_->GiveUp(request.give_up_template());
    }
  }

  // Paused workers cannot act on a signal, and their grace must not run yet.
  static bool HoldBack(const KeeperRequest& request) {
    return (request.has_signal() && request.signal().signal() != SIGKILL) ||
           request.sweep().grace_us() > 0 || request.hurry().grace_us() > 0;
  }

  void OnSpawn(const KeeperRequest::Spawn& request) {
    Launch launch{.options = OptionsFor(request),
                  .out = channel_.TakeDescriptor(),
                  .err = channel_.TakeDescriptor()};
    if (request.is_worker()) {
      outputs_.push_back(channel_.TakeDescriptor());
      outputs_.push_back(channel_.TakeDescriptor());
      if (request.socket_fd() > 0) launch.socket = channel_.TakeDescriptor();
    }
    launch.options.standard_fds = {
        request.reads_stdin() ? STDIN_FILENO : null_.get(), launch.out.get(),
        launch.err.get()};
    launch.options.socket = launch.socket.get();
    if (!request.is_worker()) return Start(request.id(), launch);

    if (!lease_timer_.active()) lease_timer_.Start(absl::ZeroDuration());
    waiting_.emplace(request.id(), std::move(launch));
    if (!template_) StartWorkers();
  }

  SpawnOptions OptionsFor(const KeeperRequest::Spawn& request) const {
    SpawnOptions options{
        .arguments = {request.arguments().begin(), request.arguments().end()},
        .environment = environment_,
        .socket_fd = request.socket_fd(),
        .cpus = {request.cpus().begin(), request.cpus().end()},
        .open_files = users_open_files_};
    for (const std::string& name : request.unset_variables()) {
      options.environment.erase(name);
    }
    for (const auto& [name, value] : request.set_variables()) {
      options.environment[name] = value;
    }
    return options;
  }

  void StartTemplate(const KeeperRequest::Template& request) {
    const UniqueFd out = channel_.TakeDescriptor();
    const UniqueFd err = channel_.TakeDescriptor();
    SpawnOptions options = OptionsFor(request.worker());
    options.standard_fds = {null_.get(), out.get(), err.get()};
    template_.emplace(
        loop_, tree_, request, std::move(options), [this] { StartWorkers(); },
        [this](const KeeperEvent::TemplateNews& news) {
          KeeperEvent event;
          *event.mutable_template_news() = news;
          channel_.Send(event.SerializeAsString());
        });
  }

  void StartWorkers() {
    while (!waiting_.empty()) {
      if (lease_.Check(MonotonicNow()) != LeaseGuard::State::kValid) {
        start_deferred_ = true;
        return EnforceLease();
      }
      const auto worker = waiting_.extract(waiting_.begin());
      const pid_t pid =
          template_ ? template_->MakeWorker(worker.mapped().options) : 0;
      if (pid != 0) {
        Adopt(worker.key(), pid);
      } else {
        Start(worker.key(), worker.mapped());
      }
    }
  }

  void Start(uint32_t id, const Launch& launch) {
    const Spawned spawned =
        launch.err.valid() ? Spawn(launch.options) : Spawned{0, EMFILE};
    if (spawned.error == 0) return Adopt(id, spawned.pid);
    KeeperEvent::Exited exit = NeverStarted(id);
    exit.set_start_errno(spawned.error);
    ReportExit(exit);
  }

  void Adopt(uint32_t id, pid_t pid) {
    tree_.Add(id, pid);
    KeeperEvent event;
    event.mutable_started()->set_id(id);
    event.mutable_started()->set_pid(pid);
    channel_.Send(event.SerializeAsString());
  }

  // A worker that still waits for the template is reported as killed by the
  // signal.
  void Stop(uint32_t id, int signal) {
    if (waiting_.erase(id) == 0) return tree_.Stop(id, signal);
    KeeperEvent::Exited exit = NeverStarted(id);
    exit.set_signal(signal);
    exit.set_was_stopped(true);
    exit.set_was_killed(signal == SIGKILL);
    ReportExit(exit);
  }

  void CallOffWaitingWorkers() {
    if (template_) template_->CancelForks();
    while (!waiting_.empty()) Stop(waiting_.begin()->first, 0);
  }

  void ReportExit(const KeeperEvent::Exited& exit) {
    KeeperEvent event;
    *event.mutable_exited() = exit;
    channel_.Send(event.SerializeAsString());
  }

  void Sweep(absl::Duration grace, absl::Duration patience = {}) {
    CallOffWaitingWorkers();
    tree_.Sweep(patience, grace, [this](const std::string& survivors) {
      lease_timer_.Cancel();
      lease_.Reset();
      paused_ = false;
      tree_.SetPaused(false);
      deferred_.clear();
      if (agent_gone_) return Finish(survivors);
      outputs_.clear();
      KeeperEvent event;
      event.mutable_swept()->set_survivors(survivors);
      channel_.Send(event.SerializeAsString());
    });
  }

  void EnforceLease() {
    const LeaseGuard::State state = lease_.Check(MonotonicNow());
    lease_timer_.StartAt(lease_.next_check());
    if (state == LeaseGuard::State::kValid) return Unpause();
    // Without an agent, no renewal can come.
    if (state == LeaseGuard::State::kExpired || agent_gone_)
      return OnLeaseExpired();
    paused_ = true;
    tree_.SetPaused(true);
  }

  void Unpause() {
    paused_ = false;
    tree_.SetPaused(false);
    if (std::exchange(start_deferred_, false)) StartWorkers();
    for (const std::string& request : std::exchange(deferred_, {})) {
      OnRequest(request);
    }
  }

  void OnLeaseExpired() {
    lease_timer_.Cancel();
    tree_.KillAll();
    KeeperEvent event;
    event.set_lease_expired(true);
    channel_.Send(event.SerializeAsString());
    CallOffWaitingWorkers();
    if (tree_.sweeping()) Sweep(absl::ZeroDuration());
    Unpause();
  }

  void OnAgentGone() {
    agent_gone_ = true;
    if (template_) template_->End();
    // Workers may print while they save, and must not die of a broken pipe. A
    // thread does it, so that a blocked console cannot delay the SIGKILL.
    if (!outputs_.empty()) {
      try {
        relay_ =
            std::async(std::launch::async, RelayOutput, std::cref(outputs_));
      } catch (const std::system_error&) {
        // With no thread to be had, they are still ended.
        outputs_.clear();
      }
    }
    deferred_.clear();
    if (paused_) OnLeaseExpired();
    Sweep(absl::Microseconds(cleanup_.grace_us()));
  }

  void Finish(const std::string& survivors) {
    if (death_notice_.host().empty() || !survivors.empty()) Exit();
    send_notice_(loop_, std::exchange(death_notice_, {}), [this] { Exit(); });
  }

  [[noreturn]] void Exit() {
    std::error_code ignored;
    if (!cleanup_.scratch_folder().empty()) {
      std::filesystem::remove_all(cleanup_.scratch_folder(), ignored);
    }
    if (relay_.valid() &&
        relay_.wait_for(std::chrono::seconds(1)) == std::future_status::ready) {
      relay_.get();  // joins the thread
    }
    _exit(0);
  }

  Loop& loop_;
  const NoticeSender send_notice_;
  Channel channel_;
  ProcessTree tree_;
  Timer lease_timer_;
  const Environment environment_ = CurrentEnvironment();
  const rlimit users_open_files_ = RaiseOpenFileLimit();
  const UniqueFd null_{open("/dev/null", O_RDONLY | O_CLOEXEC)};

  LeaseGuard lease_;
  bool paused_ = false;
  bool start_deferred_ = false;  // of the waiting workers, until the pause ends
  std::vector<std::string> deferred_;  // requests, until the pause ends
  KeeperRequest::DeathNotice death_notice_;
  KeeperRequest::Cleanup cleanup_;
  std::vector<UniqueFd> outputs_;
  std::optional<TemplateProcess> template_;
  std::map<uint32_t, Launch> waiting_;  // workers, by id
  bool agent_gone_ = false;
  std::future<void> relay_;
};

// The keeper takes no signal, since schedulers send theirs to every process.
// Workers get default dispositions from it, except what nohup has set.
void ResetSignals() {
  const bool nohup = IsIgnored(SIGHUP);
  for (int signal = 1; signal < NSIG; ++signal) {
    if (signal != SIGHUP || !nohup) std::signal(signal, SIG_DFL);
  }
}

[[noreturn]] void RunKeeper(UniqueFd socket, NoticeSender send_notice) {
  // Out of reach of the terminal, and of a SIGKILL to the agent's group.
  setsid();
  prctl(PR_SET_NAME, "muster-keeper");
  ResetSignals();
  CloseInheritedDescriptors(socket.get());
  Loop loop;
  Keeper keeper(loop, std::move(socket), send_notice);
  loop.Run();
  _exit(0);
}

}  // namespace

absl::StatusOr<KeeperProcess> ForkKeeper(NoticeSender send_notice) {
  const auto failure = [] {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start the keeper process: ", ErrorText(errno),
                     ". Check `ulimit -u`."));
  };
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return failure();
  }
  KeeperProcess keeper{0, UniqueFd(ends[0]), ProcessTree::PresentChildren()};
  UniqueFd keepers_end(ends[1]);

  std::signal(SIGCHLD, SIG_DFL);
  sigset_t all;
  sigset_t ours;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &ours);
  keeper.pid = fork();
  if (keeper.pid == 0) RunKeeper(std::move(keepers_end), send_notice);
  if (keeper.pid < 0) return failure();
  pthread_sigmask(SIG_SETMASK, &ours, nullptr);
  return keeper;
}

}  // namespace muster
