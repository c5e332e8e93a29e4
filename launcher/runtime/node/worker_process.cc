#include "launcher/runtime/node/worker_process.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"
#include "launcher/observe/json_files.h"

namespace muster {
namespace {

std::string StartError(const std::string& program, int error) {
  if (error == EAGAIN) {
    return "too many processes. Raise `ulimit -u`, or the cgroup's pids.max.";
  }
  // ENOENT does not say whether the program or its interpreter is missing.
  const std::string start =
      ReadFile(FindProgram(program, CurrentEnvironment()).value_or(""), 256)
          .value_or("");
  if (error != ENOENT || start.empty()) {
    const bool is_python =
        program.substr(program.rfind('/') + 1).starts_with("python");
    return absl::StrCat(
        program, ": ", ErrorText(error),
        is_python ? ". Activate an environment, or set PYTHON_EXEC." : "");
  }
  return start.starts_with("#!")
             ? absl::StrCat(program, ": its interpreter is missing (",
                            start.substr(0, start.find('\n')), ")")
             : program + ": its dynamic loader is missing";
}

UniqueFd Duplicate(int fd) { return UniqueFd(fcntl(fd, F_DUPFD_CLOEXEC, 0)); }

}  // namespace

absl::Status WorkerProcess::Start(Loop& loop, KeeperClient& keeper,
                                  Writer& file_writer,
                                  proto::KeeperRequest::Spawn spawn,
                                  UniqueFd socket,
                                  KeeperClient::OnExit on_exit) {
  program_ = spawn.arguments(0);
  // Streams that lead to the same place share a pipe, and so keep their order.
  const auto& [out, err] = files_.routes;
  const bool shared = out.plain() && err.plain() && out.console == err.console;
  for (const Route& route : files_.routes) {
    ASSIGN_OR_RETURN(auto relay, Relay::Open(loop, route, file_writer));
    relays_.push_back(std::move(relay));
    if (shared) break;
  }
  std::vector<UniqueFd> descriptors;
  descriptors.push_back(relays_.front()->TakeWorkersEnd());
  descriptors.push_back(shared ? Duplicate(descriptors[0].get())
                               : relays_.back()->TakeWorkersEnd());
  descriptors.push_back(Duplicate(relays_.front()->fd()));
  descriptors.push_back(Duplicate(relays_.back()->fd()));
  if (spawn.socket_fd() > 0) descriptors.push_back(std::move(socket));
  if (!std::ranges::all_of(descriptors, &UniqueFd::valid)) {
    return absl::ResourceExhaustedError(
        "out of file descriptors. Raise `ulimit -n`.");
  }

  untouched_at_ = ChangedAt(files_.heartbeat_file);
  spawn.set_is_worker(true);
  handle_ = keeper.Spawn(std::move(spawn), std::move(descriptors),
                         std::move(on_exit));
  return absl::OkStatus();
}

WatchedWorker WorkerProcess::Watch(uint32_t rank, uint32_t device) const {
  return {.rank = rank,
          .device = device,
          .started = MonotonicNow(),
          .heartbeat_file = files_.heartbeat_file,
          .untouched_at = untouched_at_,
          .output = {files_.routes[0].backlog, files_.routes[1].backlog}};
}

WorkerExit WorkerProcess::ToWorkerExit(
    const proto::KeeperEvent::Exited& exit) const {
  WorkerExit result{.at = absl::FromUnixMicros(exit.at_us()),
                    .was_stopped = exit.was_stopped(),
                    .was_killed = exit.was_killed()};
  proto::Failure& details = result.details;
  details.set_pid(exit.pid());
  details.set_exit_code(exit.exit_code());
  details.set_signal(exit.signal());
  if (const int error = exit.start_errno()) {
    details.set_exit_code(error == ENOENT ? kExitNotFound : kExitCannotRun);
    details.set_start_error(Printable(StartError(program_, error)));
  }
  if (ExitStatus(details) == 0) return result;

  if (const auto& log = files_.routes[1].file) {
    details.set_log_file(Printable(log->name));
  }
  return result;
}

Evidence WorkerProcess::ReadEvidence() {
  if (relays_.empty()) return {};
  relays_.back()->Drain();
  Evidence evidence{.stderr_tail = relays_.back()->tail()};
  const auto written_at = ChangedAt(files_.error_file);
  if (!written_at) return evidence;
  if (const auto file =
          ParseErrorFile(ReadFile(files_.error_file).value_or(""))) {
    evidence.recorded = {file->traceback, file->json,
                         absl::Now() - *written_at};
  }
  return evidence;
}

SignsOfLife WorkerProcess::Look() const {
  SignsOfLife signs;
  if (const auto touched_at = ChangedAt(files_.heartbeat_file);
      touched_at != untouched_at_) {
    signs.last_beat = touched_at.value_or(absl::InfinitePast());
  }
  for (const auto& relay : relays_) {
    signs.last_output = std::max(
        signs.last_output,
        relay->paused() ? MonotonicNow() : relay->tail().last_output());
  }
  return signs;
}

void WorkerProcess::CopyWindowSize() const {
  for (const auto& relay : relays_) relay->CopyWindowSize();
}

void WorkerProcess::Finish() {
  for (const auto& relay : relays_) relay->Finish();
}

}  // namespace muster
