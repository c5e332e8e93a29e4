#include "launcher/commands/kv/kv_command.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <span>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/bootstrap.h"
#include "common/status_macros.h"
#include "common/store_rules.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"
#include "launcher/commands/kv/kv_guest.h"
#include "launcher/core/job_rules.h"

namespace muster {
namespace {

using proto::StoreReply;
using proto::StoreRequest;

constexpr int kExitNo = 1;

int ExitStatusFor(const absl::Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kAlreadyExists:
      return kExitNo;
    case absl::StatusCode::kInvalidArgument:
      return kExitUsage;
    case absl::StatusCode::kResourceExhausted:
      return EX_CANTCREAT;
    case absl::StatusCode::kDataLoss:
      return EX_IOERR;
    case absl::StatusCode::kDeadlineExceeded:
      return kExitHung;
    default:
      return kExitUnavailable;
  }
}

void PrintError(const std::string& message) {
  WriteFully(STDERR_FILENO, absl::StrCat("muster kv: ", Printable(message),
                                         message.ends_with('\n') ? "" : "\n"));
}

absl::StatusOr<int> Print(const std::string& text) {
  if (WriteFully(STDOUT_FILENO, text) == text.size()) return 0;
  return absl::DataLossError("cannot write the output: " + ErrorText(errno));
}

// Stops once there is too much for a value.
absl::StatusOr<std::string> ReadInput() {
  std::string input;
  std::array<char, 65536> buffer;
  while (input.size() <= kMaxValueBytes) {
    const ssize_t size = read(STDIN_FILENO, buffer.data(), buffer.size());
    if (size == 0) break;
    if (size < 0) {
      return absl::DataLossError("cannot read the input: " + ErrorText(errno));
    }
    input.append(buffer.data(), size);
  }
  return input;
}

// Returns its exit status. It gets our signals, and dies if we do, since the
// lock then goes to another.
int RunCommand(std::span<const std::string> words) {
  std::vector<char*> argv;
  for (const std::string& word : words)
    argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  sigset_t watched;
  sigset_t former;
  sigemptyset(&watched);
  for (const int signal :
       {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&watched, signal);
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &watched, &former);

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(kExitCannotRun);
    sigprocmask(SIG_SETMASK, &former, nullptr);
    execvp(argv[0], argv.data());
  }
  if (child <= 0) {
    const int error = errno;
    PrintError(absl::StrCat("cannot run ", words[0], ": ", ErrorText(error)));
    if (child < 0) return kExitCannotRun;
    _exit(error == ENOENT ? kExitNotFound : kExitCannotRun);
  }
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const int signal = sigwaitinfo(&watched, nullptr);
    if (signal > 0 && signal != SIGCHLD) kill(child, signal);
  }
  return WIFSIGNALED(status) ? ExitStatusForSignal(WTERMSIG(status))
                             : WEXITSTATUS(status);
}

absl::StatusOr<int> RunInTurn(const ParsedCommand& line, StoreRequest key,
                              KvGuest& store) {
  const bool once = line.operation == "once";
  key.set_wait(true);
  ASSIGN_OR_RETURN(
      const StoreReply turn,
      store.Do(once ? StoreRequest::ONCE_BEGIN : StoreRequest::LOCK, key));
  if (!turn.yes()) return 0;
  const int status = RunCommand(std::span(line.operands).subspan(1));
  key.set_wait(false);
  key.set_succeeded(status == 0);
  store.StartClock();
  const absl::Status ended =
      store.Do(once ? StoreRequest::ONCE_END : StoreRequest::UNLOCK, key)
          .status();
  if (status == 0) RETURN_IF_ERROR(ended);
  return status;
}

absl::StatusOr<int> Write(const ParsedCommand& line, const StoreRequest& key,
                          KvGuest& store) {
  const bool compares = line.operation == "cas";
  std::string value = line.operands.back();
  if (line.operands.size() == (compares ? 2 : 1)) {
    ASSIGN_OR_RETURN(value, ReadInput());
    store.StartClock();
  }
  if (line.operation == "create") {
    RETURN_IF_ERROR(store.Create(key, value));
    return 0;
  }
  ASSIGN_OR_RETURN(const bool was_set,
                   compares ? store.CompareAndSet(key, line.operands[1], value)
                            : store.Set(key, value));
  return was_set ? 0 : kExitNo;
}

absl::StatusOr<int> Operate(const ParsedCommand& line, const StoreRequest& key,
                            KvGuest& store) {
  const std::string& operation = line.operation;
  if (operation == "get") {
    ASSIGN_OR_RETURN(const std::string value, store.Get(key));
    return Print(value);
  }
  if (operation == "add") {
    ASSIGN_OR_RETURN(const StoreReply sum, store.Do(StoreRequest::ADD, key));
    return Print(absl::StrCat(sum.number(), "\n"));
  }
  if (operation == "list") {
    ASSIGN_OR_RETURN(const std::vector<std::string> names, store.List(key));
    std::string lines;
    for (const std::string& name : names) absl::StrAppend(&lines, name, "\n");
    return Print(lines);
  }
  if (operation == "delete") {
    RETURN_IF_ERROR(line.flags.Has("prefix")
                        ? store.DeletePrefix(key).status()
                        : store.Do(StoreRequest::DELETE, key).status());
    return 0;
  }
  if (operation == "barrier") {
    RETURN_IF_ERROR(store.Do(StoreRequest::BARRIER, key).status());
    return 0;
  }
  if (operation == "once" || operation == "lock")
    return RunInTurn(line, key, store);
  return Write(line, key, store);
}

absl::StatusOr<StoreRequest> ReadKey(const ParsedCommand& line) {
  StoreRequest key;
  key.set_category(line.flags.Text("category", ""));
  if (!line.operands.empty()) key.set_name(line.operands[0]);
  key.set_for_job(line.flags.Has("job"));
  key.set_wait(line.flags.Has("wait"));
  ASSIGN_OR_RETURN(const int ranks,
                   line.flags.Int("ranks", 0, 1, kMaxWorldSize));
  key.set_ranks(ranks);
  if (line.operation == "add") {
    int64_t amount = 1;
    if (line.operands.size() > 1 &&
        !absl::SimpleAtoi(line.operands[1], &amount)) {
      return Setting{"AMOUNT", line.operands[1]}.Invalid(
          "a whole number of 64 bits");
    }
    key.set_amount(amount);
  }
  return key;
}

absl::StatusOr<absl::Duration> ReadTimeout(const Settings& flags,
                                           const Environment& environment) {
  if (const Setting* given = flags.Find("timeout")) return given->Time();
  constexpr char kVariable[] = "MUSTER_TIMEOUT";
  return Setting{kVariable, Lookup(environment, kVariable).value_or("10m")}
      .Time();
}

absl::StatusOr<int> Run(const ParsedCommand& line) {
  const Environment environment = CurrentEnvironment();
  ASSIGN_OR_RETURN(const StoreRequest key, ReadKey(line));
  ASSIGN_OR_RETURN(const absl::Duration timeout,
                   ReadTimeout(line.flags, environment));
  KvGuest store(timeout);
  RETURN_IF_ERROR(store.Connect(environment));
  store.StartClock();
  return Operate(line, key, store);
}

}  // namespace

int RunKv(const ParsedCommand& line) {
  const absl::StatusOr<int> status = Run(line);
  if (status.ok()) return *status;
  PrintError(std::string(status.status().message()));
  return ExitStatusFor(status.status());
}

}  // namespace muster
