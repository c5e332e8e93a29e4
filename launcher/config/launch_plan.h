// What one node of a job is asked to do. ReadLaunchPlan fills it from the
// command line, and then a scheduler, the ssh front end or a pipeline may add
// what the flags left open. runtime/setup/ turns it into NodeOptions.
//
// Each value is valid by itself. Whether they fit together, and fit the
// machine, is checked there, once the plan is complete.
#ifndef LAUNCHER_CONFIG_LAUNCH_PLAN_H_
#define LAUNCHER_CONFIG_LAUNCH_PLAN_H_

#include <array>
#include <csignal>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "launcher/config/command_line.h"
#include "launcher/config/endpoint.h"
#include "launcher/config/settings.h"

namespace muster {

struct WorkerCount {
  enum Kind { kNumber, kPerGpu, kPerCpu, kAuto };

  int number = 0;
  Kind kind = kNumber;
};

struct NodeCount {
  static NodeCount Exactly(int nodes) { return {nodes, nodes}; }

  int min = 1;
  int max = 1;
  bool is_range = false;  // written as MIN:MAX, even if the two are equal
};

enum class Backend { kStatic, kC10d };

// The job's size, this node's place in it, and where its master is.
struct Placement {
  // Whether anything is given that says which nodes form the job.
  bool names_nodes() const {
    return nodes || node_rank || master_addr || master_port || backend ||
           endpoint || standalone;
  }
  bool is_static() const { return !standalone && backend != Backend::kC10d; }

  // Makes it a job of `size` nodes with fixed ranks, as far as nothing else is
  // given. Errors name `source` as the origin of these values.
  void SetDefaults(int size, int rank, const std::string& host, int port,
                   const std::string& source);

  Given<WorkerCount> workers;
  Given<NodeCount> nodes;
  Given<int> node_rank;  // its range is checked against `nodes`
  Given<std::string> master_addr;
  std::optional<int> master_port;
  std::optional<Backend> backend;
  Given<Endpoint> endpoint;  // an empty host is torchrun's way to give none
  std::optional<std::string> job_id;
  Given<bool> standalone;  // only ever true
  Given<std::string> local_addr;
  std::optional<std::string> location;  // empty for none
  // How many nodes a scheduler has started for the job, if it starts no other.
  int started_nodes = 0;
};

// The keys of --rdzv-conf.
struct RendezvousConf {
  std::optional<absl::Duration> join_timeout;
  std::optional<absl::Duration> read_timeout;
  absl::Duration last_call = absl::Seconds(30);
  std::optional<absl::Duration> keep_alive_interval;
  std::optional<double> keep_alive_attempts;
  std::optional<bool> is_host;
  std::optional<size_t> store_max_value_mb;
  std::optional<size_t> store_max_total_mb;
  uint64_t kv_quota_mb = 0;  // 0 for the master's default
};

struct WorkerPlan {
  std::vector<std::string> command;    // the script and its arguments
  std::vector<std::string> variables;  // each NAME or NAME=VALUE, from --env
  bool is_module = false;
  bool no_python = false;
  bool run_path = false;
  std::vector<std::string> preload;
  Given<std::string> framework;  // checked against runtime/frameworks/
  Given<std::string> store;      // "agent" or "worker"
  std::string role = "default";
  std::string check_device = "auto";
  bool check_json = false;
  bool check_good_hosts = false;
  bool virtual_local_rank = false;
  std::optional<std::string> numa_binding;
  Given<int> stdin_rank;
};

struct StopSignals {
  std::string names = "SIGTERM,SIGINT,SIGHUP,SIGQUIT";  // workers are told them
  std::vector<int> numbers = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};
};

struct FailurePlan {
  int max_restarts = 0;
  std::vector<int> no_restart_on;
  absl::Duration max_restart_delay = absl::Seconds(15);
  int node_multiple = 1;
  bool failover = false;
  std::string preflight;
  absl::Duration hang_timeout;  // zero for none
  absl::Duration wait_warning;  // zero for the default
  std::optional<absl::Duration> grace;
  StopSignals stop_signals;
  Given<std::string> report_file;
};

// 1 for stdout, 2 for stderr and 3 for both: for all workers, or for some.
struct Streams {
  int all = 0;
  std::map<uint32_t, int> by_local_rank;
};

struct OutputPlan {
  std::string log_dir;
  Streams redirects;
  Streams tee;
  std::set<uint32_t> shown_local_ranks;             // empty for all
  std::array<std::vector<std::string>, 2> filters;  // stdout, stderr
  std::optional<std::string> prefix_template;
  bool label = false;
};

struct MonitoringPlan {
  Given<std::string> events_file;
  Given<Endpoint> metrics_address;
};

struct SecretPlan {
  std::string token_file;
  bool insecure = false;
};

struct PipelineFlags {
  std::string file;
  std::string text;  // of the file, which only one machine may have
  std::string results_file;
  std::string state_dir;
  std::vector<std::string> rerun;
  bool dry_run = false;
};

// Whether argv[0] is a link named torchrun.
bool IsTorchrun(const std::string& invoked_as);

struct LaunchPlan {
  Command::Id command = Command::kRun;
  std::string invoked_as;  // argv[0]

  Placement placement;
  RendezvousConf rendezvous;
  Given<std::string> hosts;  // at most one of these two
  Given<std::string> host_file;
  WorkerPlan workers;
  FailurePlan failures;
  OutputPlan output;
  MonitoringPlan monitoring;
  SecretPlan secret;
  Given<std::string> bind_address;
  bool open_store = false;
  PipelineFlags pipeline;

  std::vector<std::string> remarks;  // printed when the node starts
  // Why other nodes may never come. Printed if this one has to wait for them.
  std::string hint_for_wait;
};

// All of these return InvalidArgument, naming the flag or variable.

// For `muster run`, `check` and `pipeline`. It reads no file.
absl::StatusOr<LaunchPlan> ReadLaunchPlan(const ParsedCommand& parsed,
                                          const std::string& invoked_as);

// The parts that other commands have too.
absl::StatusOr<SecretPlan> ReadSecretPlan(const Settings& flags);
absl::StatusOr<MonitoringPlan> ReadMonitoringPlan(const Settings& flags);

}  // namespace muster

#endif  // LAUNCHER_CONFIG_LAUNCH_PLAN_H_
