#include "launcher/commands/exec/watched_child.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"

namespace muster {

WatchedChild::WatchedChild() {
  // If it were ignored, the child would leave no status.
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t watched;
  sigemptyset(&watched);
  for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1,
                           SIGUSR2, SIGWINCH}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    // What nohup has turned off stays off.
    if (action.sa_handler != SIG_IGN) sigaddset(&watched, signal);
  }
  sigprocmask(SIG_BLOCK, &watched, &mask_before_);
  signals_ = UniqueFd(signalfd(-1, &watched, SFD_CLOEXEC));
}

absl::StatusOr<bool> WatchedChild::Fork() {
  if (signals_.valid()) pid_ = fork();
  if (pid_ < 0) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start a process: ", ErrorText(errno),
                     ". See the limits in `ulimit -a`."));
  }
  if (pid_ == 0) sigprocmask(SIG_SETMASK, &mask_before_, nullptr);
  return pid_ == 0;
}

signalfd_siginfo WatchedChild::NextSignal() {
  signalfd_siginfo info{};
  if (read(signals_.get(), &info, sizeof info) < 0) return {};
  int status = 0;
  if (!exit_status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    exit_status_ =
        WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return info;
}

void WatchedChild::Signal(int signal) const {
  if (!exit_status_) kill(pid_, signal);
}

void BecomeProgram(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  WriteFully(STDERR_FILENO,
             absl::StrCat("muster: cannot run '", Printable(words[0]),
                          "': ", ErrorText(error),
                          ". Name a program on PATH, or the path of one.\n"));
  _exit(error == ENOENT ? 127 : 126);
}

}  // namespace muster
