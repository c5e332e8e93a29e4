#include "launcher/commands/exec/exec_job.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <map>
#include <utility>
#include <vector>

#include "common/environment.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/commands/exec/watched_child.h"

namespace muster {
namespace {

// The first word from _muster_exec.py.
constexpr char kFromHook[] = "--from-hook";

// One signal may come by several ways: from the terminal, through the tool and
// through `muster exec`. The job must get it once, since a second SIGINT kills.
// Each way brings it at most once, so the busiest one has the true count.
class SignalCounter {
 public:
  bool IsNew(int signal, int64_t sender) {
    const int count = ++by_sender_[{signal, sender}];
    int& passed = passed_[signal];
    return std::exchange(passed, std::max(passed, count)) < count;
  }

 private:
  std::map<std::pair<int, int64_t>, int> by_sender_;
  std::map<int, int> passed_;
};

[[noreturn]] void Supervise(WatchedChild& job, UniqueFd session) {
  constexpr int64_t kSession = -1;
  constexpr int64_t kAnyOther = -2;
  const pid_t tool = getppid();
  SignalCounter counter;
  uint8_t byte = 0;
  while (!job.exit_status()) {
    std::array<pollfd, 2> fds = {pollfd{job.fd(), POLLIN, 0},
                                 pollfd{session.get(), POLLIN, 0}};
    poll(fds.data(), fds.size(), -1);
    if (fds[0].revents != 0) {
      const signalfd_siginfo info = job.NextSignal();
      const int signal = static_cast<int>(info.ssi_signo);
      const bool from_tool = static_cast<pid_t>(info.ssi_pid) == tool;
      if (signal != SIGCHLD &&
          counter.IsNew(signal, from_tool ? tool : kAnyOther)) {
        job.Signal(signal);
      }
    }
    if (fds[1].revents == 0) continue;
    if (recv(session.get(), &byte, 1, 0) != 1) {
      session.Reset();
      job.Signal(SIGTERM);
    } else if (counter.IsNew(byte, kSession)) {
      job.Signal(byte);
    }
  }
  const int status = job.exit_status().value_or(0);
  byte = static_cast<uint8_t>(status);
  send(session.get(), &byte, 1, MSG_NOSIGNAL);
  while (recv(session.get(), &byte, 1, 0) == 1) {
  }
  _exit(status);
}

// The tool's flags that would undo or contradict one of the user's.
std::vector<std::string> Overruled(const Settings& ours) {
  const auto has = [&](const char* name) { return ours.Has(name); };
  if (has("hosts") || has("hostfile") || has("standalone")) {
    return {"nnodes",       "node-rank",     "master-addr", "master-port",
            "rdzv-backend", "rdzv-endpoint", "standalone",  "local-addr"};
  }
  if (std::ranges::any_of(
          std::array{"nnodes", "node-rank", "master-addr", "master-port",
                     "rdzv-backend", "rdzv-endpoint"},
          has)) {
    return {"standalone"};
  }
  return {};
}

absl::StatusOr<ParsedCommand> Merge(std::span<const std::string> arguments,
                                    const std::vector<std::string>& flags,
                                    const Environment& defaults) {
  const Command& run = CommandOf(Command::kRun);
  ASSIGN_OR_RETURN(const ParsedCommand ours, SplitCommand(run, flags, {}));
  ASSIGN_OR_RETURN(const ParsedCommand theirs,
                   ParseCommand(run, arguments, defaults));
  std::vector<std::string> words =
      theirs.ArgumentsWithout(Overruled(ours.flags));
  // Ours follow the tool's flags, since the last value wins.
  auto end = words.end() - static_cast<ptrdiff_t>(theirs.operands.size());
  if (end != words.begin() && end[-1] == "--") --end;
  words.insert(end, flags.begin(), flags.end());
  return ParseCommand(run, words, defaults);
}

}  // namespace

absl::StatusOr<ExecJob> BecomeExecJob(const ExecFolder& folder,
                                      const std::string& invoked_as,
                                      std::span<const std::string> arguments) {
  ExecJob result{.invoked_as = invoked_as};
  const bool from_hook = !arguments.empty() && arguments[0] == kFromHook;
  const bool by_name =
      folder.Holds(FindProgram(invoked_as, CurrentEnvironment()).value_or(""));
  folder.LeavePaths();
  if (from_hook) {
    arguments = arguments.subspan(1);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
  } else if (const auto next = FindProgram("torchrun", CurrentEnvironment());
             by_name && next) {
    std::error_code error;
    if (!std::filesystem::equivalent(*next, "/proc/self/exe", error)) {
      // Only the torchrun that was meant knows its Python. It comes back
      // through the hook, even if the command has replaced PYTHONPATH.
      folder.PutFirstOn("PYTHONPATH");
      std::vector<std::string> words = {*next};
      words.insert(words.end(), arguments.begin(), arguments.end());
      BecomeProgram(words);
    }
    result.invoked_as = *next;
  }

  ASSIGN_OR_RETURN(const std::vector<std::string> flags, folder.Flags());
  // Before the hook, PyTorch has read the PET_ variables.
  ASSIGN_OR_RETURN(result.parsed,
                   Merge(arguments, flags,
                         from_hook ? Environment() : CurrentEnvironment()));
  if (result.parsed.flags.Has("help")) return result;
  WatchedChild job;
  ASSIGN_OR_RETURN(UniqueFd session, folder.Connect());
  const pid_t self = getpid();
  ASSIGN_OR_RETURN(const bool is_child, job.Fork());
  if (!is_child) Supervise(job, std::move(session));
  // The terminal's signals then come only through the parent.
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != self) _exit(128 + SIGTERM);
  return result;
}

}  // namespace muster
