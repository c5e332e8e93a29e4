#include "launcher/commands/pipeline/driver.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <sysexits.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"
#include "launcher/commands/pipeline/agent.h"
#include "launcher/config/settings.h"
#include "launcher/runtime/output/stall_watch.h"
#include "launcher/schedulers/ssh/remote_node.h"
#include "proto/worker.pb.h"

namespace muster::pipeline {
namespace {

// The signals that must not reach a step twice: from Slurm, and again from us.
std::vector<int> SignalsToWitness(const NodeOptions& options) {
  std::vector<int> signals = options.stop_signals;
  std::erase(signals, SIGTERM);
  signals.insert(signals.end(), {SIGUSR1, SIGUSR2});
  return signals;
}

absl::Status CannotStart() {
  return absl::ResourceExhaustedError(absl::StrCat(
      "cannot start a process: ", ErrorText(errno), ". Check `ulimit -u`."));
}

}  // namespace

Driver::Driver(const NodeOptions& options)
    : options_(options),
      witness_(options.environment, SignalsToWitness(options)),
      timeout_(JoinTimeout(options.rules())) {}

absl::Status Driver::StartAgent(const std::string& scratch) {
  sigset_t watched;
  sigemptyset(&watched);
  for (const int signal : options_.stop_signals) sigaddset(&watched, signal);
  for (const int signal : {SIGCHLD, SIGUSR1, SIGUSR2, SIGWINCH}) {
    sigaddset(&watched, signal);
  }
  pthread_sigmask(SIG_BLOCK, &watched, nullptr);
  std::signal(SIGCHLD, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return CannotStart();
  }
  socket_.Reset(ends[0]);
  UniqueFd agents_end(ends[1]);
  agent_ = fork();
  if (agent_ == 0) {
    socket_.Reset();
    RunPipelineAgent(options_, std::move(agents_end), scratch);
  }
  if (agent_ < 0) return CannotStart();
  signals_.Reset(signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK));
  return signals_.valid() ? absl::OkStatus() : CannotStart();
}

absl::StatusOr<Place> Driver::AwaitPlace() {
  while (!place_) {
    RETURN_IF_ERROR(Interruption());
    HandleEvents();
  }
  return *place_;
}

absl::Status Driver::Pause(absl::Duration time) {
  HandleEvents(time);
  return Interruption();
}

absl::StatusOr<Driver::StepExit> Driver::RunStep(
    absl::FunctionRef<void()> job, const std::string& cancel_key) {
  RETURN_IF_ERROR(Pause(absl::ZeroDuration()));
  const pid_t self = getpid();
  const pid_t child = fork();
  if (child < 0) return CannotStart();
  if (child == 0) {
    // Otherwise the step would get one Ctrl-C both from the terminal and from
    // us, and kill its workers as for a second Ctrl-C.
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != self) _exit(kExitUnavailable);
    socket_.Reset();
    signals_.Reset();
    job();
  }
  step_ = child;
  step_was_told_ = false;

  proto::StoreRequest watch;
  watch.set_operation(proto::StoreRequest::GET);
  watch.set_name(cancel_key);
  watch.set_wait(true);
  const uint64_t id = Request(watch, kForEver);
  bool cancelled = false;
  while (step_ != 0) {
    HandleEvents();
    if (const auto reply = replies_.extract(id); reply && reply.mapped().ok()) {
      cancelled = step_ != 0;
      StopStep(SIGTERM);
    }
  }
  proto::WorkerRequest cancel;
  cancel.set_cancel(id);
  proto::DriverMessage message;
  message.set_request(cancel.SerializeAsString());
  Tell(message);
  // Only now is the pipeline's job told, so that the other nodes' workers got
  // the signal through the step's own job.
  if (own_signal_ != 0) PassOnStop(own_signal_);
  return StepExit{step_status_, cancelled};
}

Driver::Ending Driver::Leave(const Ending& own) {
  if (Interruption().ok()) {
    proto::DriverMessage message;
    message.mutable_leave()->set_exit_status(own.status);
    message.mutable_leave()->set_account(own.account);
    Tell(message);
  }
  while (socket_.valid()) HandleEvents();
  int status = 0;
  waitpid(agent_, &status, 0);
  if (status == 0 && lost_output_) return {EX_IOERR, ""};
  if (WIFEXITED(status)) return {WEXITSTATUS(status), verdict_};
  return {kExitUnavailable,
          absl::StrCat("pipeline failed\nCause: its agent on ",
                       options_.self().host(), " was killed by ",
                       SignalName(WTERMSIG(status)))};
}

void Driver::Say(const std::string& text) {
  const std::string line = Printable(text);
  if (line.empty() || SayToFrontEnd(line)) return;
  const std::string whole = absl::StrCat("muster: ", line, "\n");
  const int error =
      stderr_has_stalled_ ? ETIMEDOUT : Write(STDERR_FILENO, whole);
  if (error == ETIMEDOUT) {
    stderr_has_stalled_ = true;
    WriteLastWords(STDERR_FILENO, whole);
  } else if (error != 0 && error != EIO && !ReaderHasClosed(error)) {
    NoteLostOutput();  // EIO is from a terminal that has hung up.
  }
}

int Driver::Write(int fd, std::string_view bytes) {
  const int interval_ms =
      static_cast<int>(absl::ToInt64Milliseconds(StallWatch::kInterval));
  StallWatch watch;
  for (size_t written = 0; written < bytes.size();) {
    std::array fds = {pollfd{fd, POLLOUT, 0},
                      pollfd{signals_.get(), POLLIN, 0}};
    const int ready =
        poll(fds.data(), fds.size(), own_signal_ != 0 ? interval_ms : -1);
    if (ready == 0 && (killing_ || watch.Stalled(fd, written))) {
      return ETIMEDOUT;
    }
    if (fds[1].revents != 0) TakeSignals();
    if (fds[0].revents == 0) continue;
    // No more than is sure to fit, since a write that blocks takes no signal.
    const std::string_view piece = bytes.substr(written, PIPE_BUF);
    const ssize_t size = write(fd, piece.data(), piece.size());
    if (size < 0 && errno != EAGAIN && errno != EINTR) return errno;
    written += std::max<ssize_t>(size, 0);
  }
  return 0;
}

absl::StatusOr<proto::StoreReply> Driver::Ask(proto::StoreRequest request) {
  RETURN_IF_ERROR(Interruption());
  const uint64_t id = Request(std::move(request), timeout_);
  while (!replies_.contains(id)) {
    RETURN_IF_ERROR(Interruption());
    HandleEvents();
  }
  return std::move(replies_.extract(id).mapped());
}

uint64_t Driver::Request(proto::StoreRequest request, absl::Duration timeout) {
  proto::WorkerRequest carrier;
  carrier.set_id(++last_request_);
  carrier.set_timeout_ms(absl::ToInt64Milliseconds(timeout));
  *carrier.mutable_store() = std::move(request);
  proto::DriverMessage message;
  message.set_request(carrier.SerializeAsString());
  Tell(message);
  return last_request_;
}

// If the agent is gone, the next read shows it.
void Driver::Tell(const proto::DriverMessage& message) {
  WriteFully(socket_.get(), Frame(message.SerializeAsString()));
}

absl::Status Driver::Interruption() const {
  return job_ends_ || own_signal_ != 0 ? absl::AbortedError("it was stopped")
                                       : absl::OkStatus();
}

void Driver::HandleEvents(absl::Duration timeout) {
  std::array fds = {pollfd{signals_.get(), POLLIN, 0},
                    pollfd{socket_.get(), POLLIN, 0}};
  poll(fds.data(), fds.size(),
       timeout == absl::InfiniteDuration()
           ? -1
           : static_cast<int>(absl::ToInt64Milliseconds(timeout)));
  TakeSignals();
  if (fds[1].revents != 0) TakeMessages();
}

void Driver::TakeSignals() {
  signalfd_siginfo info{};
  while (read(signals_.get(), &info, sizeof info) == sizeof info) {
    if (info.ssi_signo != SIGCHLD) {
      OnSignal(static_cast<int>(info.ssi_signo));
    } else if (step_ != 0 && waitpid(step_, &step_status_, WNOHANG) > 0) {
      step_ = 0;
    }
  }
}

void Driver::TakeMessages() {
  std::array<char, 65536> buffer;  // NOLINT: read() fills it
  const ssize_t size = read(socket_.get(), buffer.data(), buffer.size());
  if (size <= 0) {
    socket_.Reset();
    job_ends_ = true;
    return StopStep(SIGTERM);
  }
  frames_.Append({buffer.data(), static_cast<size_t>(size)});
  while (const auto frame = frames_.Next().value_or(std::nullopt)) {
    proto::ToDriver message;
    proto::WorkerReply reply;
    if (!message.ParseFromString(*frame)) continue;
    if (message.has_place()) {
      place_ = message.place();
    } else if (message.has_verdict()) {
      verdict_ = message.verdict();
    } else if (message.has_stop_signal()) {
      job_ends_ = true;
      const int signal = message.stop_signal();
      StopStep(std::ranges::count(options_.stop_signals, signal) > 0 ? signal
                                                                     : SIGTERM);
    } else if (reply.ParseFromString(message.reply())) {
      const absl::Status error(
          static_cast<absl::StatusCode>(reply.error_code()), reply.error());
      replies_[reply.id()] = std::move(*reply.mutable_store());
      if (!error.ok()) replies_[reply.id()] = error;
    }
  }
}

void Driver::OnSignal(int signal) {
  const bool step_has_it =
      signal != SIGTERM && signal != SIGWINCH && witness_.GotOneToo();
  if (std::ranges::count(options_.stop_signals, signal) == 0) {
    if (step_ != 0 && !step_has_it) kill(step_, signal);
    return;
  }
  const bool is_repeat = std::exchange(own_signal_, signal) != 0;
  killing_ |= is_repeat && (signal == SIGINT || signal == SIGQUIT);
  if (step_ == 0) return PassOnStop(signal);
  step_was_told_ = step_has_it || (step_was_told_ && !is_repeat);
  StopStep(signal);
}

// Signals the step only once, since a second SIGINT makes it kill its workers.
void Driver::StopStep(int signal) {
  if (step_ != 0 && !std::exchange(step_was_told_, true)) kill(step_, signal);
}

void Driver::PassOnStop(int signal) {
  proto::DriverMessage message;
  message.set_stop_signal(signal);
  Tell(message);
}

}  // namespace muster::pipeline
