#include "launcher/commands/run/commands.h"

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <functional>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "launcher/base/event/signal_watch.h"
#include "launcher/base/files.h"
#include "launcher/commands/run/device_options.h"
#include "launcher/commands/run/fan_out.h"
#include "launcher/commands/run/inferred_placement.h"
#include "launcher/commands/run/job_options.h"
#include "launcher/commands/run/listen_options.h"
#include "launcher/commands/run/process_set_up.h"
#include "launcher/commands/run/ssh_fan_out.h"
#include "launcher/commands/run/worker_command.h"
#include "launcher/commands/run/worker_options.h"
#include "launcher/config/help.h"
#include "launcher/runtime/frameworks/torch.h"
#include "launcher/runtime/node/death_notice.h"
#include "launcher/runtime/node/node.h"
#include "launcher/runtime/node/spawned_workers.h"
#include "launcher/runtime/process/keeper.h"
#include "launcher/schedulers/slurm/signal_witness.h"
#include "launcher/schedulers/ssh/own_build.h"
#include "launcher/schedulers/ssh/remote_node.h"
#include "launcher/schedulers/ssh/remote_shell.h"

namespace muster {
namespace {

std::vector<int> SignalsToWatch(NodeOptions& options) {
  if (IsIgnored(SIGHUP)) std::erase(options.stop_signals, SIGHUP);
  std::vector<int> signals = options.stop_signals;
  signals.insert(signals.end(), {SIGUSR1, SIGUSR2, SIGWINCH});
  return signals;
}

// A lone node's folder shows nothing of where its spare's should be.
uint64_t HashOfCommand(const CommandLine& line, const proto::JobRules& rules) {
  std::vector<std::string> words = line.command;
  words.insert(words.end(), line.variables.begin(), line.variables.end());
  std::error_code error;
  if (rules.max_nodes() > 1)
    words.push_back(std::filesystem::current_path(error));
  return std::hash<std::string>()(absl::StrJoin(words, "\n"));
}

// Leaves its messages to the front end, if it has one.
class LaunchedNode : public Node {
 public:
  LaunchedNode(Loop& loop, const NodeOptions& options, AgentDriver& agent,
               Outputs& outputs, Workers& workers)
      : Node(loop, options, agent, outputs, workers), outputs_(outputs) {}

 private:
  void Show(const std::string& line) override {
    if (!SayToFrontEnd(line)) outputs_.Say(line);
  }

  Outputs& outputs_;
};

absl::Status RunNode(const Invocation& invocation, const CommandLine& line,
                     NodeOptions options) {
  const Subcommand subcommand = invocation.subcommand;
  RETURN_IF_ERROR(ReadJobOptions(line.flags, options));
  RETURN_IF_ERROR(ReadWorkerOptions(line.flags, options));
  options.agent.hello.set_command(HashOfCommand(line, options.rules()));
  RETURN_IF_ERROR(subcommand == Subcommand::kRun
                      ? ReadRunCommand(line, invocation, options)
                      : ReadCheckCommand(line, options));

  const SignalWitness witness(options.environment);
  ASSIGN_OR_RETURN(KeeperProcess keeper, ForkKeeper(SendDeathNotice));
  const std::vector<int> watched = SignalsToWatch(options);
  // NVML's threads must not be the ones to take them.
  BlockSignals(watched);
  BlockSignals({SIGCHLD});
  SetUpProcess(options.environment);
  RETURN_IF_ERROR(ReadDevices(subcommand, line.flags, options));
  ASSIGN_OR_RETURN(options.telemetry, OpenTelemetry(line.flags));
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
  outputs.LeaveStallsTo(HasFrontEnd);
  AgentDriver agent(loop);
  SpawnedWorkers workers(loop, options, agent, outputs, std::move(keeper),
                         std::move(folders));
  LaunchedNode node(loop, options, agent, outputs, workers);
  const SignalWatch signals(loop, watched, [&](int signal) {
    if (std::ranges::count(options.stop_signals, signal) > 0) {
      node.OnStopSignal(signal);
    } else if (signal == SIGWINCH) {
      workers.OnWindowResized();
    } else {
      witness.ForwardUnlessSeen(
          loop, [&agent, signal] { agent->OnForwardSignal(signal); });
    }
  });
  node.Run();
}

absl::Status RunForFrontEnd(const Invocation& invocation) {
  ASSIGN_OR_RETURN(const proto::RemoteJob job, AwaitRemoteJob());
  const CommandLine line = AcceptRemoteJob(job);
  absl::Status status =
      RunNode(invocation, line, {.environment = CurrentEnvironment()});
  if (SayToFrontEnd(std::string(status.message()))) _exit(kExitUsage);
  return status;
}

}  // namespace

absl::Status Launch(Subcommand subcommand, const std::string& invoked_as,
                    const std::vector<std::string>& arguments) {
  const Invocation invocation{subcommand, invoked_as};
  const std::string sole = arguments.size() == 1 ? arguments[0] : "";
  if (sole == kForFrontEndFlag) return RunForFrontEnd(invocation);
  if (sole.starts_with(kIsBuildFlag)) {
    const bool fits =
        sole == kIsBuildFlag + BuildName() &&
        (subcommand == Subcommand::kRun || IsExecutable(CheckWorkerFile()));
    return fits ? absl::OkStatus() : absl::NotFoundError("another build.");
  }

  NodeOptions options{.environment = CurrentEnvironment()};
  ASSIGN_OR_RETURN(CommandLine line, ParseCommandLine(subcommand, arguments,
                                                      options.environment));
  if (line.flags.Has("help")) {
    WriteFully(STDOUT_FILENO, Help(subcommand));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Environment passed,
                   ReadPassedVariables(line, options.environment));
  if (FansOutThroughSsh(line.flags)) {
    return BecomeFrontEnd(invocation, line, passed, options.environment);
  }
  for (const auto& [name, value] : passed) {
    setenv(name.c_str(), value.c_str(), 1);
    options.environment[name] = value;
  }
  if (FansOutThroughSrun(invocation, line.flags, options.environment)) {
    return BecomeSrun(invocation, line, options.environment);
  }
  RETURN_IF_ERROR(InferPlacement(invocation, line.flags, options));
  return RunNode(invocation, line, std::move(options));
}

}  // namespace muster
