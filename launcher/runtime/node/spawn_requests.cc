#include "launcher/runtime/node/spawn_requests.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/bootstrap.h"
#include "launcher/base/template.h"
#include "launcher/runtime/frameworks/framework.h"
#include "launcher/runtime/frameworks/mpi.h"
#include "launcher/runtime/frameworks/torch.h"

namespace muster {
namespace {

using proto::KeeperRequest;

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
    // A made-up placement for which each framework sets all the variables that
    // it can.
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

// What is the same in every generation.
KeeperRequest::Spawn CommandFor(const NodeOptions& options, uint32_t local_rank,
                                uint32_t gpu) {
  const Framework& framework = FrameworkOf(options.rules());
  const WorkerOptions& workers = options.workers;
  KeeperRequest::Spawn spawn;
  // It would give every NCCL communicator the same id.
  spawn.add_unset_variables("NCCL_COMM_ID");
  for (const char* prefix : framework.hidden_prefixes) {
    for (const auto& [name, value] : options.environment) {
      if (name.starts_with(prefix)) spawn.add_unset_variables(name);
    }
  }
  if (framework.speaks_pmi || workers.may_use_mpi) {
    for (const auto& [name, value] : options.environment) {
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

}  // namespace

KeeperRequest::Spawn WorkerSpawnRequest(const NodeOptions& options,
                                        const WorkerSlot& slot) {
  const proto::Start& start = slot.start;
  const uint32_t local_rank = slot.local_rank;
  const Framework& framework = FrameworkOf(options.rules());
  const WorkerOptions& workers = options.workers;
  const WorkerFiles& files = slot.files;
  Environment variables =
      TorchVariables(options.self(), start,
                     {.local_rank = local_rank,
                      .master_addr = slot.master_addr,
                      .error_file = files.error_file,
                      .signals_to_handle = workers.signals_to_handle},
                     options.environment);
  variables.insert(slot.variables.begin(), slot.variables.end());
  variables[kWorkerTicketVariable] = absl::StrCat(local_rank);
  variables["MUSTER_HEARTBEAT_FILE"] =
      files.heartbeat_file.empty() ? "/dev/null" : files.heartbeat_file;
  const uint32_t gpu = options.GpuIndex(start, local_rank);
  if (!workers.virtual_gpus.empty()) {
    variables["LOCAL_RANK"] = "0";
    const Environment& one_gpu = workers.gpu_variables[gpu];
    variables.insert(one_gpu.begin(), one_gpu.end());
  }
  if (framework.variables != nullptr) {
    const bool sees_one_gpu = !workers.virtual_gpus.empty();
    variables.merge(framework.variables(
        {.start = start,
         .inherited = options.environment,
         .master_addr = slot.master_addr,
         .local_rank = local_rank,
         .workers = options.self().workers(),
         .device = sees_one_gpu ? 0 : start.first_device() + local_rank,
         .gpus = sees_one_gpu ? std::min(workers.gpus, 1U) : workers.gpus}));
  }

  KeeperRequest::Spawn spawn = CommandFor(options, local_rank, gpu);
  spawn.mutable_set_variables()->insert(variables.begin(), variables.end());
  if (framework.speaks_pmi) spawn.set_socket_fd(kPmiFd);
  spawn.set_reads_stdin(!workers.stdin_rank ||
                        *workers.stdin_rank == start.first_rank() + local_rank);
  return spawn;
}

KeeperRequest::Template TemplateRequest(const NodeOptions& options) {
  const Framework& framework = FrameworkOf(options.rules());
  const proto::Hello& self = options.self();
  KeeperRequest::Template start;
  KeeperRequest::Spawn& worker = *start.mutable_worker();
  worker = CommandFor(options, 0, /*gpu=*/0);
  if (self.workers() > 1) worker.clear_cpus();
  // Libraries read these two as they load. The other variables describe a
  // worker's place in the job, so a partial or inherited set of them would
  // mislead.
  for (const auto& [name, value] :
       TorchVariables(self, {}, {}, options.environment)) {
    if (name == "OMP_NUM_THREADS" ||
        name == "TORCH_NCCL_ASYNC_ERROR_HANDLING") {
      (*worker.mutable_set_variables())[name] = value;
    } else {
      worker.add_unset_variables(name);
    }
  }
  // The template leaves a module that uses an unset variable to the workers.
  for (const std::string& name : OtherVariableNames(options, framework)) {
    worker.add_unset_variables(name);
  }
  if ((framework.speaks_pmi || options.workers.may_use_mpi) &&
      (self.workers() > 1 || options.rules().max_nodes() > 1)) {
    for (const std::string& name : MpiVariableNames(options.environment)) {
      worker.add_unset_variables(name);
    }
    const Environment variables = MpiTemplateVariables();
    worker.mutable_set_variables()->insert(variables.begin(), variables.end());
  }
  for (const std::string& module : options.workers.preload) {
    start.add_modules(module);
  }
  start.set_timeout_us(absl::ToInt64Microseconds(JoinTimeout(options.rules())));
  return start;
}

}  // namespace muster
