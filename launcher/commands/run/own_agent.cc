#include "launcher/commands/run/own_agent.h"

#include <sys/socket.h>

#include <csignal>
#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/bootstrap.h"
#include "common/framing.h"
#include "common/status_macros.h"
#include "launcher/base/event/signal_watch.h"
#include "launcher/base/files.h"
#include "launcher/commands/run/device_options.h"
#include "launcher/commands/run/job_options.h"
#include "launcher/commands/run/process_set_up.h"
#include "launcher/commands/run/task_placement.h"
#include "launcher/runtime/net/local_sockets.h"
#include "launcher/runtime/node/attached_worker.h"
#include "launcher/core/library_replies.h"
#include "launcher/runtime/node/node.h"
#include "launcher/schedulers/published_port.h"

namespace muster {
namespace {

constexpr size_t kMaxMapsBytes = 64 << 20;

// What matters only until the job has formed.
struct Forming {
  std::unique_ptr<PublishedPort> published;
  std::string advice;  // for a failure
};

class OwnWorker : public AttachedWorker {
 public:
  template <typename... Arguments>
  explicit OwnWorker(Forming forming, Arguments&&... arguments)
      : AttachedWorker(std::forward<Arguments>(arguments)...),
        forming_(std::move(forming)) {}

  void StartWorkers(const proto::Start& start) override {
    forming_ = {};
    AttachedWorker::StartWorkers(start);
  }

  void Finish(const std::string& failure, int status,
              std::function<void()> done) override {
    const std::string advice = std::exchange(forming_, {}).advice;
    // A refusal has come from a master, so that was found.
    AttachedWorker::Finish(status == kExitUsage ? failure : failure + advice,
                           status, std::move(done));
  }

 private:
  Forming forming_;
};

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

bool PyTorchNeedsMasterPort(const Environment& environment, pid_t worker) {
  if (!Lookup(environment, "MASTER_ADDR") ||
      !Lookup(environment, "MASTER_PORT")) {
    return false;
  }
  if (Lookup(environment, "TORCHELASTIC_USE_AGENT_STORE")) return true;
  const auto maps =
      ReadFile(absl::StrCat("/proc/", worker, "/maps"), kMaxMapsBytes);
  return absl::StrContains(maps.value_or(""), "/libtorch_cpu");
}

// Moves the master off MASTER_PORT. Takes the time that it waits off `timeout`.
absl::Status UseFreePort(Loop& loop, const Task& task, Settings& flags,
                         absl::Duration& timeout, Forming& forming) {
  Bootstrap store{.master_addr = flags.Text("master-addr", "")};
  ASSIGN_OR_RETURN(store.master_port, flags.Int("master-port", 0, 1, 65535));
  uint32_t port = 0;
  if (task.rank == 0) {
    ASSIGN_OR_RETURN(forming.published, PublishedPort::Publish(loop, store));
    port = forming.published->port();
  } else {
    const absl::Time began = MonotonicNow();
    ASSIGN_OR_RETURN(port, ReadPublishedPort(store, timeout, kOwnAgentFd));
    timeout = std::max(timeout - (MonotonicNow() - began), absl::Seconds(1));
  }
  flags.Set("master-port", {"the master's port", absl::StrCat(port)});
  return absl::OkStatus();
}

absl::StatusOr<Forming> ReadOwnAgentOptions(Loop& loop,
                                            const proto::WorkerRequest& attach,
                                            NodeOptions& options) {
  RETURN_IF_ERROR(CheckVersion(attach.attach()));
  const pid_t worker = PeerOf(kOwnAgentFd).value_or(ucred{}).pid;
  // The worker has found that it is no interactive shell's, and we cannot.
  options.environment.erase("SLURM_PTY_PORT");
  ASSIGN_OR_RETURN(const std::optional<Task> task,
                   ReadTask(options.environment));
  absl::Duration timeout = attach.timeout_ms() > 0
                               ? absl::Milliseconds(attach.timeout_ms())
                               : absl::Minutes(15);
  Settings flags;
  Forming forming;
  if (task) {
    ASSIGN_OR_RETURN(forming.advice,
                     PlaceTask(*task, worker, options.environment, flags));
    if (PyTorchNeedsMasterPort(options.environment, worker)) {
      RETURN_IF_ERROR(UseFreePort(loop, *task, flags, timeout, forming));
    }
  }
  flags.Set("rdzv-conf", {"", "join_timeout=" + absl::FormatDuration(timeout)});
  RETURN_IF_ERROR(ReadJobOptions(flags, options));
  options.agent.hello.set_workers(1);
  // That variable would choose the GPU in the master's place.
  if (!Lookup(options.environment, "LOCAL_RANK")) IdentifyGpus(options);
  options.agent.hello.set_runs_once(true);
  // Messages should name the process that the user knows.
  options.agent.hello.set_pid(worker);
  options.agent.grace = absl::ZeroDuration();
  options.serves_store = false;
  return forming;
}

}  // namespace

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
  // It ends with its worker, which may first want to save a checkpoint.
  BlockSignals({SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2});

  Loop loop;
  absl::StatusOr<Forming> forming = ReadOwnAgentOptions(loop, attach, options);
  if (!forming.ok()) {
    WriteFully(
        kOwnAgentFd,
        Frame(ErrorReply(attach.id(), forming.status()).SerializeAsString()));
    _exit(kExitUsage);
  }
  Outputs outputs(loop);
  AgentDriver agent(loop);
  OwnWorker worker(*std::move(forming), loop, options, agent,
                   UniqueFd(kOwnAgentFd), attach.id());
  Node(loop, options, agent, outputs, worker).Run();
}

}  // namespace muster
