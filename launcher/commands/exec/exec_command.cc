#include "launcher/commands/exec/exec_command.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"
#include "launcher/commands/exec/exec_folder.h"
#include "launcher/commands/exec/watched_child.h"
#include "launcher/config/launch_plan.h"

namespace muster {
namespace {

// One word for each flag that was typed. PET_ variables reach the tool itself.
std::vector<std::string> FlagsForJobs(const ParsedCommand& parsed) {
  std::vector<std::string> words;
  for (const Flag* flag : FlagsOf(*parsed.command)) {
    const Setting* setting = parsed.flags.Find(flag->name);
    if (setting == nullptr || !setting->source.starts_with("--") ||
        setting->source == "--env") {
      continue;
    }
    std::string value = setting->value;
    const std::string_view kind = flag->value;
    // The command may change its folder.
    if ((kind == "FILE" || kind == "DIR") && !value.empty()) {
      std::error_code error;
      value = std::filesystem::current_path(error) / value;
    }
    words.push_back(setting->source + (flag->is_switch() ? "" : "=" + value));
  }
  for (const std::string& variable : parsed.variables) {
    words.push_back("--env=" + variable);
  }
  return words;
}

// Waits for the command, and for the jobs that it starts.
class Session {
 public:
  Session(WatchedChild& command, UniqueFd listener)
      : command_(command), listener_(std::move(listener)) {}

  void Run() {
    while (true) {
      std::vector<pollfd> fds = {{command_.fd(), POLLIN, 0},
                                 {listener_.get(), POLLIN, 0}};
      for (const UniqueFd& job : jobs_) fds.push_back({job.get(), POLLIN, 0});
      const bool done = command_.exit_status() && jobs_.empty();
      if (poll(fds.data(), fds.size(), done ? 0 : -1) == 0) return;
      for (size_t i = jobs_.size(); i-- > 0;) {
        if (fds[i + 2].revents != 0) OnJobEnded(i);
      }
      if (fds[1].revents != 0) Accept();
      if (fds[0].revents != 0) OnSignal(command_.NextSignal());
    }
  }

  // Of the job that ended last.
  const std::optional<int>& job_status() const { return job_status_; }

 private:
  static void Tell(const UniqueFd& job, int signal) {
    const auto byte = static_cast<uint8_t>(signal);
    send(job.get(), &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
  }

  void Accept() {
    UniqueFd job(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!job.valid()) return;
    if (terminated_) Tell(job, SIGTERM);
    jobs_.push_back(std::move(job));
  }

  // A job waits until its socket closes. So the command has its signal before
  // it can go on to another step.
  void OnJobEnded(size_t index) {
    uint8_t status = 128 + SIGKILL;  // if it ends without a word
    recv(jobs_[index].get(), &status, 1, 0);
    job_status_ = status;
    if (jobs_.size() == 1 && held_signal_ != 0) {
      command_.Signal(std::exchange(held_signal_, 0));
    }
    jobs_.erase(jobs_.begin() + static_cast<ptrdiff_t>(index));
  }

  // Jobs come first: a shell would die of the signal, and not pass it on.
  void OnSignal(const signalfd_siginfo& info) {
    const int signal = static_cast<int>(info.ssi_signo);
    if (signal == 0 || signal == SIGCHLD) return;
    for (const UniqueFd& job : jobs_) Tell(job, signal);
    // The terminal has sent these to the command too.
    if (info.ssi_code == SI_KERNEL && signal != SIGHUP) return;
    terminated_ |= signal == SIGTERM;
    if (jobs_.empty()) {
      command_.Signal(signal);
    } else if (signal != SIGUSR1 && signal != SIGUSR2 && signal != SIGWINCH) {
      held_signal_ = signal;
    }
  }

  WatchedChild& command_;
  UniqueFd listener_;
  std::vector<UniqueFd> jobs_;
  std::optional<int> job_status_;
  int held_signal_ = 0;
  bool terminated_ = false;
};

absl::StatusOr<int> RunCommand(const std::vector<std::string>& words,
                               const ExecFolder& folder,
                               WatchedChild& command) {
  ASSIGN_OR_RETURN(UniqueFd listener, folder.Listen());
  ASSIGN_OR_RETURN(const bool is_child, command.Fork());
  if (is_child) {
    folder.PutFirstOn("PATH");
    folder.PutFirstOn("PYTHONPATH");
    BecomeProgram(words);
  }
  std::signal(SIGPIPE, SIG_IGN);
  Session session(command, std::move(listener));
  session.Run();
  const int own_status = command.exit_status().value_or(0);
  // A tool may hide its job's status behind 0 or 1.
  if (const auto& job = session.job_status()) {
    return *job != 0 ? *job : own_status;
  }
  WriteFully(
      STDERR_FILENO,
      absl::StrCat("muster: warning: '", Printable(words[0]),
                   "' started no job through muster.",
                   own_status != 0
                       ? ""
                       : " Either it does not use torchrun with these "
                         "arguments, or it replaced or ignored PYTHONPATH.",
                   "\n"));
  return own_status;
}

}  // namespace

absl::Status RunExec(const ParsedCommand& parsed,
                     const std::string& invoked_as) {
  // A bad value shows now, and not once the tool has loaded.
  RETURN_IF_ERROR(ReadLaunchPlan(parsed, invoked_as).status());
  const std::vector<std::string> flags = FlagsForJobs(parsed);
  // From here on, no signal ends this process before it has cleaned up.
  WatchedChild command;
  ASSIGN_OR_RETURN(const ExecFolder folder, ExecFolder::Create(flags));
  // Of two, the inner one takes the jobs.
  if (const auto outer = ExecFolder::Find(invoked_as)) outer->LeavePaths();
  const absl::StatusOr<int> status =
      RunCommand(parsed.operands, folder, command);
  folder.Remove();
  if (status.ok()) _exit(*status);
  return status.status();
}

}  // namespace muster
