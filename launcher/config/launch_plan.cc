#include "launcher/config/launch_plan.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/bootstrap.h"
#include "common/status_macros.h"
#include "launcher/config/flag_values.h"
#include "launcher/config/suggest.h"

namespace muster {
namespace {

template <typename T>
constexpr bool kIsGiven = false;
template <typename T>
constexpr bool kIsGiven<Given<T>> = true;

absl::StatusOr<std::string> Text(const Setting& setting) {
  return setting.value;
}
absl::StatusOr<bool> Switch(const Setting& /*setting*/) { return true; }
constexpr auto kTime = &Setting::Time;

auto Int(int min, int max) {
  return [=](const Setting& setting) { return setting.Int(min, max); };
}

auto OneOf(const std::vector<std::string>& choices) {
  return [=](const Setting& setting) { return setting.OneOf(choices); };
}

// An empty path is most likely a shell variable that was not set.
auto NotEmpty(const char* expected) {
  return [=](const Setting& setting) -> absl::StatusOr<std::string> {
    if (setting.value.empty()) return setting.Invalid(expected);
    return setting.value;
  };
}

absl::StatusOr<std::string> ParseLocation(const Setting& setting) {
  constexpr size_t kLongest = 256;
  const std::vector<std::string> names = absl::StrSplit(setting.value, '.');
  const bool is_clean = std::ranges::all_of(setting.value, [](char letter) {
    return absl::ascii_isgraph(letter) || !absl::ascii_isascii(letter);
  });
  if (setting.value.empty() || (is_clean && setting.value.size() <= kLongest &&
                                std::ranges::count(names, "") == 0)) {
    return setting.value;
  }
  return setting.Invalid(
      "names with dots between them, as zone1.rack7, with no space and up to "
      "256 bytes");
}

// Parses settings into fields, and keeps the first error. The field of a
// setting that was not given stays as it is.
class Reader {
 public:
  explicit Reader(const Settings& settings) : settings_(settings) {}

  template <typename Field, typename Parse>
  void operator()(const char* name, Field& field, const Parse& parse) {
    const Setting* setting = settings_.Find(name);
    if (setting == nullptr) return;
    auto value = std::invoke(parse, *setting);
    if (!value.ok()) return status_.Update(value.status());
    if constexpr (kIsGiven<Field>) {
      field = Field(*std::move(value), *setting);
    } else {
      field = *std::move(value);
    }
  }

  // For one of torchrun's settings, of which muster supports a single value.
  void Only(const char* name, const std::string& value, const char* remedy) {
    if (settings_.Text(name, value) == value) return;
    status_.Update(settings_.Find(name)->Invalid(value + ": " + remedy));
  }

  const absl::Status& status() const { return status_; }

 private:
  const Settings& settings_;
  absl::Status status_;
};

void ReadPlacement(Reader& read, Placement& placement) {
  read("nproc-per-node", placement.workers, ParseWorkerCount);
  read("nnodes", placement.nodes, ParseNodeCount);
  read("node-rank", placement.node_rank, [](const Setting& setting) {
    int rank = 0;
    return absl::SimpleAtoi(setting.value, &rank) ? rank : setting.Int(0, kAny);
  });
  read("rdzv-id", placement.job_id, Text);
  read("local-addr", placement.local_addr, Text);
  read("location", placement.location, ParseLocation);
  read("standalone", placement.standalone, Switch);
  // As with torchrun, --standalone overrides the rest, whatever they say.
  if (placement.standalone) return;
  read("master-addr", placement.master_addr, Text);
  read("master-port", placement.master_port, Int(0, 65535));
  read("rdzv-backend", placement.backend, ParseBackend);
  read("rdzv-endpoint", placement.endpoint, [](const Setting& setting) {
    return setting.value.empty() ? Endpoint() : ParseEndpoint(setting);
  });
}

void WarnOfUnknownKeys(const Settings& keys,
                       std::vector<std::string>& remarks) {
  const std::vector<std::string> known = {
      "join_timeout", "timeout", "read_timeout", "last_call_timeout",
      "keep_alive_interval", "keep_alive_max_attempt", "is_host", "store_type",
      "store_max_value_mb", "store_max_total_mb", "kv_quota_mb",
      // torchrun has these, and they have no effect here.
      "close_timeout", "heartbeat_timeout", "rank", "use_libuv"};
  for (const auto& [key, setting] : keys.all()) {
    if (std::ranges::count(known, key) > 0) continue;
    const std::optional<std::string> meant = Suggest(key, known);
    remarks.push_back(
        absl::StrCat("warning: ", setting.source, " is unknown, and ignored.",
                     meant ? absl::StrCat(" Did you mean ", *meant, "?") : ""));
  }
}

absl::Status ReadRendezvousConf(const Settings& keys, RendezvousConf& conf) {
  Reader read(keys);
  read.Only("store_type", "tcp",
            "nodes meet at a master. Give --rdzv-endpoint HOST:PORT");
  read("timeout", conf.join_timeout, kTime);
  read("join_timeout", conf.join_timeout, kTime);
  read("read_timeout", conf.read_timeout, kTime);
  read("last_call_timeout", conf.last_call, kTime);
  read("keep_alive_interval", conf.keep_alive_interval, kTime);
  read("keep_alive_max_attempt", conf.keep_alive_attempts,
       [](const Setting& setting) -> absl::StatusOr<double> {
         double count = 0;
         if (absl::SimpleAtod(setting.value, &count) && count > 0) return count;
         return setting.Invalid("a number above 0");
       });
  read("is_host", conf.is_host,
       [](const Setting& setting) -> absl::StatusOr<bool> {
         bool is_host = false;
         if (absl::SimpleAtob(setting.value, &is_host)) return is_host;
         return setting.Invalid("true or false");
       });
  read("store_max_value_mb", conf.store_max_value_mb, Int(1, kAny));
  read("store_max_total_mb", conf.store_max_total_mb, Int(1, kAny));
  read("kv_quota_mb", conf.kv_quota_mb, Int(1, kAny));
  return read.status();
}

void ReadWorkers(Reader& read, WorkerPlan& workers) {
  read("module", workers.is_module, Switch);
  read("no-python", workers.no_python, Switch);
  read("run-path", workers.run_path, Switch);
  read("preload", workers.preload, ParseModules);
  read("framework", workers.framework, Text);
  read("store", workers.store, OneOf({"agent", "worker"}));
  read("role", workers.role, Text);
  read("device", workers.check_device, OneOf({"auto", "gpu", "cpu"}));
  read("json", workers.check_json, Switch);
  read("good-hosts", workers.check_good_hosts, Switch);
  read("virtual-local-rank", workers.virtual_local_rank, Switch);
  read("numa-binding", workers.numa_binding,
       OneOf({"node", "socket", "exclusive", "core-complex"}));
  read("stdin", workers.stdin_rank, Int(0, kMaxWorldSize));
}

void ReadFailures(Reader& read, FailurePlan& failures) {
  read("max-restarts", failures.max_restarts, Int(0, kAny));
  read("no-restart-on", failures.no_restart_on, ParseExitStatuses);
  read("max-restart-delay", failures.max_restart_delay, kTime);
  read("node-multiple", failures.node_multiple, Int(1, kAny));
  read("failover", failures.failover, Switch);
  read("preflight", failures.preflight, Text);
  read("hang-timeout", failures.hang_timeout, kTime);
  read("wait-warning", failures.wait_warning,
       [](const Setting& setting) -> absl::StatusOr<absl::Duration> {
         absl::StatusOr<absl::Duration> time = setting.Time();
         if (!time.ok() || *time > absl::ZeroDuration()) return time;
         return setting.Invalid("a time above 0, such as 10m");
       });
  read("shutdown-timeout", failures.grace, kTime);
  read("signals-to-handle", failures.stop_signals, ParseStopSignals);
  read("report", failures.report_file, Text);
}

void ReadOutput(Reader& read, OutputPlan& output) {
  read("log-dir", output.log_dir, Text);
  read("redirects", output.redirects, ParseStreams);
  read("tee", output.tee, ParseStreams);
  read("local-ranks-filter", output.shown_local_ranks, ParseLocalRanks);
  read("duplicate-stdout-filters", output.filters[0], ParseFilters);
  read("duplicate-stderr-filters", output.filters[1], ParseFilters);
  read("log-line-prefix-template", output.prefix_template, Text);
  read("label", output.label, Switch);
}

void ReadPipeline(Reader& read, PipelineFlags& pipeline) {
  read("results", pipeline.results_file, NotEmpty("a path"));
  read("state-dir", pipeline.state_dir, NotEmpty("a path"));
  read("dry-run", pipeline.dry_run, Switch);
  read("rerun", pipeline.rerun, [](const Setting& setting) {
    std::vector<std::string> steps =
        absl::StrSplit(setting.value, ',', absl::SkipWhitespace());
    for (std::string& step : steps) absl::StripAsciiWhitespace(&step);
    return absl::StatusOr<std::vector<std::string>>(steps);
  });
}

// These have no effect, but a value that torchrun would refuse is a mistake.
void CheckCompatibilityFlags(Reader& read) {
  absl::Duration interval;
  std::string method;
  read("monitor-interval", interval, kTime);
  read("exit-barrier-timeout", interval, kTime);
  read("start-method", method, OneOf({"spawn", "fork", "forkserver"}));
  read.Only("event-log-handler", "null",
            "muster loads no Python plug-in. Use --report FILE");
  read.Only("logs-specs", "default",
            "muster loads no Python plug-in. Use --log-dir, --redirects, --tee "
            "or --label");
}

// --json and --good-hosts promise one document on stdout, and nothing else.
absl::Status CheckDocumentFlags(const LaunchPlan& plan) {
  const WorkerPlan& workers = plan.workers;
  if (!workers.check_json && !workers.check_good_hosts) return absl::OkStatus();
  const OutputPlan& output = plan.output;
  const auto takes_stdout = [](const Streams& streams) {
    const auto first = streams.by_local_rank.find(0);
    const bool is_named = first != streams.by_local_rank.end();
    return ((is_named ? first->second : streams.all) & 1) != 0;
  };
  const auto is_stdout = [](const Given<std::string>& file) {
    return file && *file == "/dev/stdout";
  };
  const std::pair<bool, const char*> conflicts[] = {
      {workers.check_json && workers.check_good_hosts, "--good-hosts"},
      {output.label, "--label"},
      {takes_stdout(output.tee), "--tee"},
      {takes_stdout(output.redirects), "--redirects"},
      {!output.shown_local_ranks.empty() &&
           !output.shown_local_ranks.contains(0),
       "--local-ranks-filter"},
      {is_stdout(plan.failures.report_file), "--report"},
      {is_stdout(plan.monitoring.events_file), "--events"},
      {plan.failures.max_restarts > 0, "--max-restarts"}};
  for (const auto& [is_given, flag] : conflicts) {
    if (!is_given) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(workers.check_json ? "--json" : "--good-hosts",
                     " prints one document on stdout, which ", flag,
                     " would spoil. Leave one of them out."));
  }
  return absl::OkStatus();
}

absl::Status CheckCombinations(const LaunchPlan& plan) {
  const WorkerPlan& workers = plan.workers;
  if (workers.is_module && workers.no_python && !workers.run_path) {
    return absl::InvalidArgumentError(
        "--module needs Python, and --no-python forbids it. Give one of them.");
  }
  if (plan.hosts && plan.host_file) {
    return absl::InvalidArgumentError(
        "--hosts and --hostfile both name the hosts. Give one of them.");
  }
  const Given<NodeCount>& nodes = plan.placement.nodes;
  if (plan.command == Command::kPipeline && nodes && nodes->min < nodes->max) {
    return nodes.origin().Invalid(
        "one number above 0: a pipeline is not elastic");
  }
  return CheckDocumentFlags(plan);
}

}  // namespace

void Placement::SetDefaults(int size, int rank, const std::string& host,
                            int port, const std::string& source) {
  nodes.SetDefault(NodeCount::Exactly(size), "the size of " + source);
  node_rank.SetDefault(rank, "the rank in " + source);
  master_addr.SetDefault(host, "the first host of " + source);
  if (!master_port) master_port = port;
}

bool IsTorchrun(const std::string& invoked_as) {
  return invoked_as.substr(invoked_as.rfind('/') + 1) == "torchrun";
}

absl::StatusOr<LaunchPlan> ReadLaunchPlan(const ParsedCommand& parsed,
                                          const std::string& invoked_as) {
  LaunchPlan plan{.command = parsed.command->id, .invoked_as = invoked_as};
  plan.workers.variables = parsed.variables;
  if (plan.command == Command::kPipeline) {
    plan.pipeline.file = parsed.operands[0];
  } else {
    plan.workers.command = parsed.operands;
  }

  Reader read(parsed.flags);
  Settings conf;
  ReadPlacement(read, plan.placement);
  read("rdzv-conf", conf, ParseKeyValues);
  read("hosts", plan.hosts, Text);
  read("hostfile", plan.host_file, Text);
  read("bind", plan.bind_address, Text);
  read("open-store", plan.open_store, Switch);
  ReadWorkers(read, plan.workers);
  ReadFailures(read, plan.failures);
  ReadOutput(read, plan.output);
  ReadPipeline(read, plan.pipeline);
  CheckCompatibilityFlags(read);
  RETURN_IF_ERROR(read.status());

  WarnOfUnknownKeys(conf, plan.remarks);
  RETURN_IF_ERROR(ReadRendezvousConf(conf, plan.rendezvous));
  ASSIGN_OR_RETURN(plan.secret, ReadSecretPlan(parsed.flags));
  ASSIGN_OR_RETURN(plan.monitoring, ReadMonitoringPlan(parsed.flags));
  RETURN_IF_ERROR(CheckCombinations(plan));
  return plan;
}

absl::StatusOr<SecretPlan> ReadSecretPlan(const Settings& flags) {
  SecretPlan secret;
  Reader read(flags);
  read("token-file", secret.token_file, NotEmpty("a file"));
  read("insecure", secret.insecure, Switch);
  RETURN_IF_ERROR(read.status());
  return secret;
}

absl::StatusOr<MonitoringPlan> ReadMonitoringPlan(const Settings& flags) {
  MonitoringPlan monitoring;
  Reader read(flags);
  read("events", monitoring.events_file, Text);
  read("metrics-addr", monitoring.metrics_address, [](const Setting& setting) {
    return ParseListenAddress(setting, std::nullopt);
  });
  RETURN_IF_ERROR(read.status());
  return monitoring;
}

}  // namespace muster
