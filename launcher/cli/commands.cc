#include "launcher/cli/commands.h"

#include <sys/socket.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/bootstrap.h"
#include "common/framing.h"
#include "common/status_macros.h"
#include "launcher/cli/help.h"
#include "launcher/cli/job_options.h"
#include "launcher/cli/worker_command.h"
#include "launcher/cli/worker_options.h"
#include "launcher/event/logging.h"
#include "launcher/event/signal_watch.h"
#include "launcher/frameworks/torch.h"
#include "launcher/node/attached_worker.h"
#include "launcher/node/node.h"
#include "launcher/node/spawned_workers.h"
#include "launcher/process/files.h"
#include "launcher/process/keeper.h"
#include "launcher/process/spawn.h"

namespace muster {
namespace {

// After the keeper has been forked, so that workers inherit none of this.
void SetUpProcess(const Environment& environment) {
  RaiseOpenFileLimit();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  // glog has read its variables. Left alone, it would fill /tmp with files.
  const bool to_files = Lookup(environment, "GLOG_log_dir").has_value();
  if (!to_files && !FLAGS_logtostderr && !FLAGS_alsologtostderr &&
      FLAGS_v == 0) {
    FLAGS_minloglevel = google::GLOG_FATAL;
  }
  if (!to_files) FLAGS_logtostderr = true;
  google::InitGoogleLogging("muster");
}

std::vector<int> SignalsToWatch(NodeOptions& options) {
  if (IsIgnored(SIGHUP)) std::erase(options.stop_signals, SIGHUP);
  std::vector<int> signals = options.stop_signals;
  signals.insert(signals.end(), {SIGUSR1, SIGUSR2, SIGWINCH});
  return signals;
}

absl::StatusOr<proto::WorkerRequest> ReadAttach() {
  FrameReader reader;
  proto::WorkerRequest request;
  // Byte by byte, so that nothing after it is taken from the socket.
  for (char byte = 0; recv(kOwnAgentFd, &byte, 1, 0) == 1;) {
    reader.Append({&byte, 1});
    ASSIGN_OR_RETURN(const std::optional<std::string> frame, reader.Next());
    if (!frame) continue;
    if (request.ParseFromString(*frame) && request.has_attach()) return request;
    break;
  }
  return absl::InvalidArgumentError(
      "this command is for the worker library alone. Use muster run.");
}

absl::Status ReadOwnAgentOptions(const proto::WorkerRequest& attach,
                                 NodeOptions& options) {
  RETURN_IF_ERROR(CheckVersion(attach.attach()));
  ASSIGN_OR_RETURN(const std::optional<Bootstrap> bootstrap,
                   ReadBootstrap(options.environment));
  Settings flags;
  if (bootstrap) PlaceBy(*bootstrap, flags);
  if (attach.timeout_ms() > 0) {
    flags.Set("rdzv-conf",
              {"", absl::StrCat("join_timeout=", attach.timeout_ms(), "ms")});
  }
  RETURN_IF_ERROR(ReadJobOptions(flags, options));
  options.agent.hello.set_workers(1);
  // Messages should name the process that the user knows.
  ucred worker{};
  socklen_t size = sizeof worker;
  getsockopt(kOwnAgentFd, SOL_SOCKET, SO_PEERCRED, &worker, &size);
  options.agent.hello.set_pid(worker.pid);
  options.agent.grace = absl::ZeroDuration();
  options.serves_store = false;
  return absl::OkStatus();
}

}  // namespace

absl::Status Launch(Subcommand subcommand, const std::string& invoked_as,
                    const std::vector<std::string>& arguments) {
  NodeOptions options{.environment = CurrentEnvironment()};
  ASSIGN_OR_RETURN(CommandLine line, ParseCommandLine(subcommand, arguments,
                                                      options.environment));
  if (line.flags.Has("help")) {
    WriteFully(STDOUT_FILENO, Help(subcommand));
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(InferPlacement(line.flags, options));
  RETURN_IF_ERROR(ReadJobOptions(line.flags, options));
  RETURN_IF_ERROR(ReadWorkerOptions(line.flags, options));
  RETURN_IF_ERROR(subcommand == Subcommand::kRun
                      ? ReadRunCommand(line, invoked_as, options)
                      : ReadCheckCommand(line, options));

  ASSIGN_OR_RETURN(KeeperProcess keeper, ForkKeeper());
  const std::vector<int> watched = SignalsToWatch(options);
  // NVML's threads must not be the ones to take them.
  BlockSignals(watched);
  BlockSignals({SIGCHLD});
  SetUpProcess(options.environment);
  RETURN_IF_ERROR(ReadDevices(subcommand, line.flags, options));
  if (subcommand == Subcommand::kRun &&
      LimitsThreads(options.self().workers(), options.environment)) {
    options.remarks.emplace_back(
        "warning: OMP_NUM_THREADS is not set, so each worker gets 1. Set it to "
        "use more cores.");
  }
  ASSIGN_OR_RETURN(
      LogFolders folders,
      LogFolders::Create(options.workers.logs, options.rules().job_id()));
  if (options.workers.logs.folder.empty() &&
      options.workers.logs.redirects.any()) {
    options.remarks.push_back("redirected output goes to " +
                              folders.run_folder());
  }
  if (folders.scratch().empty() &&
      options.agent.hang_timeout > absl::ZeroDuration()) {
    options.remarks.emplace_back(
        "warning: no temporary folder can be made, so only output counts as a "
        "sign of life. Set TMPDIR.");
  }

  Loop loop;
  Outputs outputs(loop);
  AgentDriver agent(loop);
  SpawnedWorkers workers(loop, options, agent, outputs, std::move(keeper),
                         std::move(folders));
  Node node(loop, options, agent, outputs, workers);
  const SignalWatch signals(loop, watched, [&](int signal) {
    if (std::ranges::count(options.stop_signals, signal) > 0) {
      node.OnStopSignal(signal);
    } else if (signal == SIGWINCH) {
      workers.OnWindowResized();
    } else {
      agent->OnForwardSignal(signal);
    }
  });
  node.Run();
}

absl::Status ServeAsOwnAgent() {
  if (send(kOwnAgentFd, nullptr, 0, MSG_NOSIGNAL) == 0) {
    // The worker waits for this process, and must not be left with a zombie.
    const pid_t agent = fork();
    if (agent > 0) _exit(0);
    if (agent < 0) return absl::ResourceExhaustedError(ErrorText(errno));
  }
  ASSIGN_OR_RETURN(const proto::WorkerRequest attach, ReadAttach());
  NodeOptions options{.environment = CurrentEnvironment()};
  SetUpProcess(options.environment);
  if (const absl::Status read = ReadOwnAgentOptions(attach, options);
      !read.ok()) {
    WriteFully(kOwnAgentFd,
               Frame(ErrorReply(attach.id(), read).SerializeAsString()));
    _exit(kExitUsage);
  }
  // It ends with its worker, which may first want to save a checkpoint.
  BlockSignals({SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2});

  Loop loop;
  Outputs outputs(loop);
  AgentDriver agent(loop);
  AttachedWorker worker(loop, options, agent, UniqueFd(kOwnAgentFd),
                        attach.id());
  Node(loop, options, agent, outputs, worker).Run();
}

}  // namespace muster
