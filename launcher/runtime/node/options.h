// Everything that a node is told, checked and ready to use.
#ifndef LAUNCHER_RUNTIME_NODE_OPTIONS_H_
#define LAUNCHER_RUNTIME_NODE_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/environment.h"
#include "launcher/core/agent/settings.h"
#include "launcher/core/job_rules.h"
#include "launcher/runtime/output/log_folders.h"
#include "launcher/runtime/security/identity.h"
#include "launcher/runtime/tcpstore/store_limits.h"
#include "launcher/runtime/telemetry/options.h"

namespace muster {

struct WorkerOptions {
  // Without the interpreter and its flags, which are the same for every job.
  std::vector<std::string> ShownCommand() const {
    if (!script.empty()) return arguments;
    std::vector<std::string> words = program;
    words.insert(words.end(), arguments.begin(), arguments.end());
    return words;
  }

  std::vector<std::string> program;    // taken as it is
  std::vector<std::string> arguments;  // with $local_rank replaced
  std::string script;                  // must exist, unless empty
  std::string preflight;
  std::vector<std::string> preload;  // modules for the template process
  std::optional<uint32_t> stdin_rank;
  // By GpuIndex; each is empty unless asked for.
  std::vector<std::vector<int>> cpus;
  std::vector<std::string> virtual_gpus;   // as the user names them
  std::vector<Environment> gpu_variables;  // that show each of those alone
  uint32_t gpus = 0;                       // counted only if the framework asks
  std::string signals_to_handle;
  bool may_use_mpi = false;                 // no framework was named
  std::optional<uint64_t> snapshot_memory;  // the user's cap, in bytes
  LogOptions logs;
};

struct NodeOptions {
  // Normally the local rank, as PyTorch's scripts assume. Where muster shows
  // each worker only its own GPU, it skips those of the machine's earlier
  // nodes.
  uint32_t GpuIndex(const proto::Start& start, uint32_t local_rank) const {
    const bool fits =
        start.first_device() + self().workers() <= workers.virtual_gpus.size();
    return (fits ? start.first_device() : 0) + local_rank;
  }
  const proto::Hello& self() const { return agent.hello; }
  const proto::JobRules& rules() const { return agent.hello.rules(); }

  Environment environment;
  AgentSettings agent;
  Hosting hosting = Hosting::kIfLocal;
  // A job of one node with no port given runs alone if another has the port.
  bool may_stand_alone = false;
  bool serves_store = true;
  bool is_check = false;
  // From the job's secret, if it has one.
  std::optional<Identity> identity;
  std::string secret;  // only to keep it out of the job's record
  bool secret_is_from_file = false;
  std::optional<std::string> bind_address;  // numeric; empty for all
  StoreLimits store_limits;
  WorkerOptions workers;
  std::vector<int> stop_signals;
  std::string report_file;
  bool keeps_record = false;
  TelemetryOptions telemetry;
  std::vector<std::string> remarks;  // for the user, at the start
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_OPTIONS_H_
