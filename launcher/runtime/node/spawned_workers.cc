#include "launcher/runtime/node/spawned_workers.h"

#include <fcntl.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "launcher/base/event/logging.h"
#include "launcher/base/files.h"
#include "launcher/base/template.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/frameworks/mpi.h"
#include "launcher/runtime/frameworks/torch.h"
#include "launcher/runtime/process/process_table.h"
#include "launcher/runtime/process/stacks.h"

namespace muster {
namespace {

using proto::KeeperEvent;
using proto::KeeperRequest;

constexpr absl::Duration kPreflightLeftoverGrace = absl::Seconds(2);

std::string PreflightProblem(const KeeperEvent::Exited& exit,
                             const std::string& last_lines) {
  std::string problem;
  if (exit.start_errno() != 0) {
    problem = "could not start: " + ErrorText(exit.start_errno());
  } else if (exit.was_stopped()) {
    problem = "did not end within the join timeout";
  } else if (exit.signal() != 0) {
    problem = "was killed by " + SignalName(exit.signal());
  } else if (exit.exit_code() != 0) {
    problem = absl::StrCat("exited with status ", exit.exit_code());
  } else {
    return "";
  }
  const std::string last_line = last_lines.substr(last_lines.rfind('\n') + 1);
  return absl::StrCat("its preflight ", problem, last_line.empty() ? "" : ": ",
                      last_line);
}

// What a worker may get besides torchrun's variables, in any generation.
std::vector<std::string> OtherVariableNames(const NodeOptions& options,
                                            const Framework& framework) {
  std::vector<std::string> names = {kAgentSocketVariable, kWorkerTicketVariable,
                                    "MUSTER_GENERATION",
                                    "MUSTER_HEARTBEAT_FILE"};
  if (!options.environment.contains("GLOO_SOCKET_IFNAME")) {
    names.emplace_back("GLOO_SOCKET_IFNAME");
  }
  Environment variables;
  if (framework.variables != nullptr) {
    // A place at which each framework sets all the variables that it can.
    proto::Start start;
    start.set_world_size(2);
    start.add_layout()->add_worker_ports(0);
    variables = framework.variables({.start = start,
                                     .inherited = options.environment,
                                     .master_addr = "127.0.0.1",
                                     .gpus = options.workers.gpus});
  }
  for (const Environment& one_gpu : options.workers.gpu_variables) {
    variables.insert(one_gpu.begin(), one_gpu.end());
  }
  for (const auto& [name, value] : variables) names.push_back(name);
  return names;
}

}  // namespace

SpawnedWorkers::SpawnedWorkers(Loop& loop, const NodeOptions& options,
                               AgentDriver& agent, Outputs& outputs,
                               KeeperProcess keeper, LogFolders folders)
    : loop_(loop),
      options_(options),
      framework_(FrameworkOf(options.rules())),
      agent_(agent),
      outputs_(outputs),
      keeper_(
          loop, std::move(keeper),
          [this] { agent_->OnLeaseExpired(MonotonicNow()); },
          [this] { agent_->OnUnfit("muster's keeper process was killed"); },
          [this](const std::string& remark) { outputs_.Say(remark); }),
      folders_(std::move(folders)),
      names_(options),
      silence_timer_(loop, [this] { CheckForSilence(); }),
      preflight_timer_(loop, [this] { keeper_.Stop(preflight_, SIGKILL); }) {
  keeper_.SetCleanup(options.agent.grace, folders_.scratch());
  if (!options.workers.preload.empty()) Preload();
}

void SpawnedWorkers::Preload() {
  const proto::Hello& self = options_.self();
  KeeperRequest::Template start;
  KeeperRequest::Spawn& worker = *start.mutable_worker();
  worker = CommandFor(0, /*gpu=*/0);
  if (self.workers() > 1) worker.clear_cpus();
  // Libraries read these two as they load. The rest describe a place in the
  // job, and a part of that, or one that was inherited, would mislead.
  for (const auto& [name, value] :
       TorchVariables(self, {}, {}, options_.environment)) {
    if (name == "OMP_NUM_THREADS" ||
        name == "TORCH_NCCL_ASYNC_ERROR_HANDLING") {
      (*worker.mutable_set_variables())[name] = value;
    } else {
      worker.add_unset_variables(name);
    }
  }
  // The template leaves a module that uses an unset variable to the workers.
  for (const std::string& name : OtherVariableNames(options_, framework_)) {
    worker.add_unset_variables(name);
  }
  if ((framework_.speaks_pmi || options_.workers.may_use_mpi) &&
      (self.workers() > 1 || options_.rules().max_nodes() > 1)) {
    for (const std::string& name : MpiVariableNames(options_.environment)) {
      worker.add_unset_variables(name);
    }
    const Environment variables = MpiTemplateVariables();
    worker.mutable_set_variables()->insert(variables.begin(), variables.end());
  }
  for (const std::string& module : options_.workers.preload) {
    start.add_modules(module);
  }
  start.set_timeout_us(
      absl::ToInt64Microseconds(JoinTimeout(options_.rules())));
  preloader_.emplace(keeper_, outputs_, self.host());
  preloader_->Start(loop_, std::move(start), folders_.scratch(),
                    options_.workers.logs.label);
}

void SpawnedWorkers::RunPreflight() {
  auto relay =
      Relay::Open(loop_, {.console = &outputs_.err()}, outputs_.files());
  if (!relay.ok()) {
    return loop_.Post([this, status = relay.status()] {
      agent_->OnPreflightDone(std::string(status.message()), MonotonicNow());
    });
  }
  preflight_output_ = *std::move(relay);
  std::vector<UniqueFd> descriptors;
  descriptors.push_back(preflight_output_->TakeWorkersEnd());
  descriptors.emplace_back(fcntl(descriptors[0].get(), F_DUPFD_CLOEXEC, 0));
  KeeperRequest::Spawn spawn;
  spawn.add_arguments("/bin/sh");
  spawn.add_arguments("-c");
  spawn.add_arguments(options_.workers.preflight);
  preflight_timer_.Start(JoinTimeout(options_.rules()));
  preflight_ = keeper_.Spawn(
      std::move(spawn), std::move(descriptors),
      [this](const KeeperEvent::Exited& exit) {
        preflight_timer_.Cancel();
        keeper_.Sweep(
            kPreflightLeftoverGrace, [this, exit](const std::string& left) {
              NoteSurvivors(left);
              preflight_output_->Finish();
              agent_->OnPreflightDone(
                  PreflightProblem(exit, preflight_output_->tail().LastLines()),
                  MonotonicNow());
            });
      });
}

void SpawnedWorkers::StartWorkers(const proto::Start& start) {
  LOG(INFO) << "starting generation " << start.generation() << " as node "
            << start.node_rank() << " of " << start.nodes();
  const proto::Hello& self = options_.self();
  first_rank_ = start.first_rank();
  // gRPC's resolver can stall on a name that the C library finds at once.
  master_addr_ = framework_.binds_master_port ? start.store().host()
                                              : names_.MasterAddr(start);
  library_ = std::make_unique<LibrarySocket>(
      loop_, start, self.workers(),
      [this](const auto& request) { agent_->SendExchange(request); });
  if (framework_.speaks_pmi ||
      (options_.workers.may_use_mpi && start.world_size() > 1)) {
    mpi_.emplace(loop_, options_, start,
                 MpiServer::Node{*library_, keeper_, outputs_, processes_},
                 folders_.scratch());
  }
  Environment shared = {
      {kAgentSocketVariable, library_->name()},
      {"MUSTER_GENERATION", absl::StrCat(start.generation())}};
  if (const auto interface = names_.GlooInterface(start)) {
    shared["GLOO_SOCKET_IFNAME"] = *interface;
  }
  const std::optional<uint32_t> reader = options_.workers.stdin_rank;
  if (reader && *reader >= start.world_size()) {
    outputs_.Say(
        absl::StrFormat("warning: --stdin names rank %d, but the last is %d. "
                        "No rank gets input.",
                        *reader, start.world_size() - 1));
  }

  oom_kills_ = OutOfMemoryKills();
  folders_.BeginGeneration(start.generation(), outputs_);
  watched_ = std::make_shared<WatchedGeneration>(start.generation());
  for (uint32_t local_rank = 0; local_rank < self.workers(); ++local_rank) {
    processes_.emplace_back(folders_.AddWorker(
        {self.host(), self.role(), first_rank_ + local_rank, local_rank},
        outputs_));
    StartWorker(start, local_rank, shared);
    watched_->workers.push_back(processes_.back().Watch(
        first_rank_ + local_rank, options_.workers.virtual_gpus.empty()
                                      ? start.first_device() + local_rank
                                      : options_.GpuIndex(start, local_rank)));
  }
  if (preloader_) preloader_->ForkWorkers();
  writes_.emplace(loop_, self.workers(),
                  [this](uint32_t local_rank) { return PidOf(local_rank); });
  if (options_.agent.hang_timeout > absl::ZeroDuration()) {
    silence_timer_.Start(absl::ZeroDuration());
  }
}

absl::Status SpawnedWorkers::CheckStartable(const proto::Start& start) const {
  const std::string& script = options_.workers.script;
  if (!script.empty() && access(script.c_str(), F_OK) != 0) {
    return absl::NotFoundError(script + ": " + ErrorText(errno));
  }
  return CheckLayout(framework_, start);
}

void SpawnedWorkers::StartWorker(const proto::Start& start, uint32_t local_rank,
                                 const Environment& shared) {
  absl::Status started = CheckStartable(start);
  if (started.ok() && mpi_) started = mpi_->Listen(local_rank);
  if (started.ok()) {
    started = processes_[local_rank].Start(
        loop_, keeper_, outputs_.files(),
        SpawnRequest(start, local_rank, shared),
        framework_.speaks_pmi ? mpi_->ConnectPmi(local_rank) : UniqueFd(),
        [this, local_rank](const auto& exit) {
          if (!mpi_) return OnExit(local_rank, exit, {});
          mpi_->Judge(
              local_rank, exit,
              std::bind_front(&SpawnedWorkers::OnExit, this, local_rank));
        });
  }
  if (started.ok()) return;
  WorkerExit exit{.local_rank = local_rank, .at = MonotonicNow()};
  exit.account.set_exit_code(absl::IsNotFound(started) ? kExitNotFound
                                                       : kExitCannotRun);
  exit.account.set_start_error(Printable(std::string(started.message())));
  loop_.Post([this, exit] { ReportExit(exit); });
}

KeeperRequest::Spawn SpawnedWorkers::SpawnRequest(
    const proto::Start& start, uint32_t local_rank,
    const Environment& shared) const {
  const WorkerOptions& workers = options_.workers;
  const WorkerFiles& files = processes_[local_rank].files();
  Environment variables =
      TorchVariables(options_.self(), start,
                     {.local_rank = local_rank,
                      .master_addr = master_addr_,
                      .error_file = files.error_file,
                      .signals_to_handle = workers.signals_to_handle},
                     options_.environment);
  variables.insert(shared.begin(), shared.end());
  variables[kWorkerTicketVariable] = absl::StrCat(local_rank);
  variables["MUSTER_HEARTBEAT_FILE"] =
      files.heartbeat_file.empty() ? "/dev/null" : files.heartbeat_file;
  const uint32_t gpu = options_.GpuIndex(start, local_rank);
  if (!workers.virtual_gpus.empty()) {
    variables["LOCAL_RANK"] = "0";
    const Environment& one_gpu = workers.gpu_variables[gpu];
    variables.insert(one_gpu.begin(), one_gpu.end());
  }
  if (framework_.variables != nullptr) {
    const bool sees_one_gpu = !workers.virtual_gpus.empty();
    variables.merge(framework_.variables(
        {.start = start,
         .inherited = options_.environment,
         .master_addr = master_addr_,
         .local_rank = local_rank,
         .workers = options_.self().workers(),
         .device = sees_one_gpu ? 0 : start.first_device() + local_rank,
         .gpus = sees_one_gpu ? std::min(workers.gpus, 1U) : workers.gpus}));
  }

  if (mpi_) variables.merge(mpi_->Variables(local_rank));

  KeeperRequest::Spawn spawn = CommandFor(local_rank, gpu);
  spawn.mutable_set_variables()->insert(variables.begin(), variables.end());
  if (framework_.speaks_pmi) spawn.set_socket_fd(kPmiFd);
  spawn.set_reads_stdin(!workers.stdin_rank ||
                        *workers.stdin_rank == first_rank_ + local_rank);
  return spawn;
}

// What is the same in every generation.
KeeperRequest::Spawn SpawnedWorkers::CommandFor(uint32_t local_rank,
                                                uint32_t gpu) const {
  const WorkerOptions& workers = options_.workers;
  KeeperRequest::Spawn spawn;
  // It would give every NCCL communicator the same id.
  spawn.add_unset_variables("NCCL_COMM_ID");
  for (const char* prefix : framework_.hidden_prefixes) {
    for (const auto& [name, value] : options_.environment) {
      if (name.starts_with(prefix)) spawn.add_unset_variables(name);
    }
  }
  if (framework_.speaks_pmi || workers.may_use_mpi) {
    for (const auto& [name, value] : options_.environment) {
      if (LeadsToOuterMpi(name)) spawn.add_unset_variables(name);
    }
  }
  for (const std::string& word : workers.program) spawn.add_arguments(word);
  for (const std::string& word : workers.arguments) {
    spawn.add_arguments(
        Substitute(word, {{"local_rank", absl::StrCat(local_rank)}}));
  }
  if (!workers.cpus.empty()) {
    const std::vector<int>& cpus = workers.cpus[gpu];
    spawn.mutable_cpus()->Add(cpus.begin(), cpus.end());
  }
  return spawn;
}

void SpawnedWorkers::OnExit(uint32_t local_rank,
                            const KeeperEvent::Exited& exit,
                            const MpiServer::Remark& remark) {
  LOG(INFO) << "rank " << first_rank_ + local_rank << " ended: status "
            << exit.exit_code() << ", signal " << exit.signal();
  last_exit_ = MonotonicNow();
  WorkerExit account = processes_[local_rank].Account(exit);
  account.local_rank = local_rank;
  if (ExitStatus(account.account) != 0) {
    remark.AddTo(account.account);
  } else if (!remark.text.empty()) {
    outputs_.Say(absl::StrCat("warning: rank ", first_rank_ + local_rank, " ",
                              remark.text));
  }
  // A wrapper script passes its child's signal on as a status.
  if (ExitStatus(account.account) == ExitStatusForSignal(SIGKILL) &&
      !exit.was_killed() && OutOfMemoryKills() > oom_kills_) {
    ++oom_kills_;
    account.account.set_out_of_memory(true);
  }
  if (ExitStatus(account.account) == 0)
    library_->gateway().OnWorkerGone(local_rank);
  ReportExit(account);
}

void SpawnedWorkers::ReportExit(const WorkerExit& exit) {
  WatchedWorker& watched = watched_->workers[exit.local_rank];
  watched.exit_status = ExitStatus(exit.account);
  watched.exited_pid = exit.account.pid();
  agent_->OnWorkerExit(exit, MonotonicNow());
}

void SpawnedWorkers::StopWorker(uint32_t local_rank, int signal) {
  if (mpi_) mpi_->OnStopping(local_rank);
  watched_->workers[local_rank].stopping = true;
  keeper_.Stop(processes_[local_rank].handle(), signal);
}

void SpawnedWorkers::SignalWorkers(int signal) {
  for (const WorkerProcess& process : processes_) {
    keeper_.Signal(process.handle(), signal);
  }
}

void SpawnedWorkers::SignalWorker(uint32_t local_rank, int signal) {
  keeper_.Signal(processes_[local_rank].handle(), signal);
}

pid_t SpawnedWorkers::PidOf(uint32_t local_rank) const {
  return local_rank < processes_.size()
             ? keeper_.Pid(processes_[local_rank].handle())
             : 0;
}

absl::Time SpawnedWorkers::WritingUntil(uint32_t local_rank) {
  return writes_ ? writes_->WritingUntil(local_rank) : absl::InfinitePast();
}

void SpawnedWorkers::NoteWriter(uint32_t local_rank) {
  outputs_.Say(absl::StrCat("rank ", first_rank_ + local_rank,
                            " is writing files, and is stopped when it has "
                            "finished."));
}

void SpawnedWorkers::SweepAfterSuccess(absl::Duration patience,
                                       absl::Duration grace) {
  silence_timer_.Cancel();
  writes_.reset();
  const auto on_swept = [this](const std::string& survivors) {
    if (mpi_) mpi_->Finish();
    for (WorkerProcess& process : processes_) process.Finish();
    processes_.clear();
    mpi_.reset();
    library_.reset();
    NoteSurvivors(survivors);
    agent_->OnSwept();
  };
  keeper_.Sweep(grace, on_swept, patience);
}

void SpawnedWorkers::NoteSurvivors(const std::string& survivors) {
  if (survivors.empty()) return;
  const std::string problem = "SIGKILL did not end " + survivors;
  outputs_.Say("warning: " + problem + ". It may still hold a GPU.");
  agent_->OnUnfit(problem);
}

absl::Time SpawnedWorkers::RaisedAt(uint32_t local_rank) {
  return processes_[local_rank].RaisedAt();
}

void SpawnedWorkers::CollectStacks() {
  if (preloader_ && preloader_->importing_pid() != 0) {
    return CollectStackOfImport();
  }
  std::map<uint32_t, pid_t> pids;
  for (uint32_t local_rank = 0; local_rank < processes_.size(); ++local_rank) {
    if (const pid_t pid = PidOf(local_rank)) {
      pids[first_rank_ + local_rank] = pid;
    }
  }
  TakeStacks(pids, [this](std::vector<proto::NodeStatus::Stack> stacks) {
    agent_->OnStacks(std::move(stacks));
  });
}

// It stands for all of this node's ranks, which wait for it.
void SpawnedWorkers::CollectStackOfImport() {
  preloader_->OnHung();
  TakeStacks({{first_rank_, preloader_->importing_pid()}},
             [this](std::vector<proto::NodeStatus::Stack> stacks) {
               for (uint32_t i = 1; i < options_.self().workers(); ++i) {
                 stacks.front().add_ranks(first_rank_ + i);
               }
               agent_->OnStacks(std::move(stacks));
             });
}

void SpawnedWorkers::TakeStacks(const std::map<uint32_t, pid_t>& pids_by_rank,
                                OnStacks done) {
  muster::CollectStacks(loop_, keeper_, options_.environment, pids_by_rank,
                        std::move(done));
}

void SpawnedWorkers::FailCalls(const std::string& reason) {
  if (library_) library_->Fail(reason);
}

// A touched file is no event on every file system, so this looks.
void SpawnedWorkers::CheckForSilence() {
  const absl::Duration timeout = options_.agent.hang_timeout;
  const absl::Time now = MonotonicNow();
  const absl::Time last_event =
      std::max(last_exit_, preloader_ ? preloader_->last_output() : last_exit_);
  int running = 0;
  int silent = 0;
  std::vector<uint32_t> stalled;
  for (uint32_t local_rank = 0; local_rank < processes_.size(); ++local_rank) {
    WorkerProcess& process = processes_[local_rank];
    if (!process.running()) continue;
    ++running;
    if (now - process.LastSignOfLife(now) < timeout) continue;
    ++silent;
    if (process.has_beaten()) stalled.push_back(first_rank_ + local_rank);
  }
  agent_->OnSilence(
      running > 0 && silent == running && now - last_event >= timeout, stalled);
  silence_timer_.Start(std::min(timeout / 10, absl::Seconds(1)));
}

Gateway* SpawnedWorkers::gateway() {
  return library_ ? &library_->gateway() : nullptr;
}

void SpawnedWorkers::Finish(const std::string& /*failure*/, int /*status*/,
                            std::function<void()> done) {
  keeper_.Stop(preflight_, SIGKILL);
  keeper_.Dismiss([this, done = std::move(done)] {
    if (preloader_) preloader_->Finish();
    done();
  });
}

void SpawnedWorkers::OnWindowResized() {
  if (!outputs_.out().is_terminal() && !outputs_.err().is_terminal()) return;
  for (const WorkerProcess& process : processes_) process.CopyWindowSize();
  SignalWorkers(SIGWINCH);
}

}  // namespace muster
