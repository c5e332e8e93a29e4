// A child process, and the signals that its parent may pass on to it.
#ifndef LAUNCHER_COMMANDS_EXEC_WATCHED_CHILD_H_
#define LAUNCHER_COMMANDS_EXEC_WATCHED_CHILD_H_

#include <sys/signalfd.h>
#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace muster {

class WatchedChild {
 public:
  // Blocks the signals, which then wait for NextSignal.
  WatchedChild();

  // Returns true in the child, which has the signal mask of before.
  absl::StatusOr<bool> Fork();

  // Readable when there is a signal. The child's end is one: SIGCHLD.
  int fd() const { return signals_.get(); }
  signalfd_siginfo NextSignal();

  // Does nothing once the child has ended.
  void Signal(int signal) const;
  // As a shell would give it.
  const std::optional<int>& exit_status() const { return exit_status_; }

 private:
  sigset_t mask_before_{};
  UniqueFd signals_;
  pid_t pid_ = -1;
  std::optional<int> exit_status_;
};

// Replaces this process, or ends it with a message and a shell's status.
[[noreturn]] void BecomeProgram(std::vector<std::string> words);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_EXEC_WATCHED_CHILD_H_
