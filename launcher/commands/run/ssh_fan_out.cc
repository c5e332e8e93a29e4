#include "launcher/commands/run/ssh_fan_out.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/base/event/signal_watch.h"
#include "launcher/base/files.h"
#include "launcher/base/random_id.h"
#include "launcher/base/wording.h"
#include "launcher/commands/run/fan_out.h"
#include "launcher/commands/run/job_options.h"
#include "launcher/commands/run/security_options.h"
#include "launcher/commands/run/worker_command.h"
#include "launcher/commands/run/worker_options.h"
#include "launcher/core/job_rules.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/security/token.h"
#include "launcher/schedulers/ssh/front_end.h"
#include "launcher/schedulers/ssh/host_file.h"
#include "launcher/schedulers/ssh/own_build.h"

namespace muster {
namespace {

// A slow link to the user should not end a job that is itself healthy.
constexpr int kLeasesOfPatience = 4;
constexpr absl::Duration kPatienceWithOneHost = absl::Minutes(1);

absl::StatusOr<std::vector<RemoteHost>> ReadHosts(const Settings& flags) {
  const Setting* path = flags.Find("hostfile");
  if (path == nullptr) return ParseHosts(flags.Text("hosts", ""), "--hosts");
  if (flags.Has("hosts")) {
    return absl::InvalidArgumentError(
        "--hosts and --hostfile both name the hosts. Give one of them.");
  }
  // It may be a pipe.
  const std::ifstream file(path->value);
  if (!file) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot read --hostfile ", path->value, ": ", ErrorText(errno), "."));
  }
  std::ostringstream text;
  text << file.rdbuf();
  return ParseHosts(text.str(), path->value);
}

absl::Status SetSharedFlags(size_t hosts, Settings& flags) {
  for (const auto& [name, reason] :
       {std::pair("node-rank", "the order of the hosts gives the ranks"),
        std::pair("standalone", "it means this node alone"),
        std::pair("local-addr", "each host has its own"),
        std::pair("stdin", "input is not passed on")}) {
    if (const Setting* given = flags.Find(name)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s does not go with a list of hosts: %s. Leave it out.",
          given->source, reason));
    }
  }
  for (const char* name : {"hosts", "hostfile", "env", "token-file"}) {
    flags.Erase(name);
  }
  if (absl::StrContains(flags.Text("nnodes", ""), ':')) {
    flags.SetDefault("rdzv-backend", {"", "c10d"});
  }
  flags.SetDefault("nnodes", {"the number of hosts", absl::StrCat(hosts)});
  flags.SetDefault("rdzv-id", {"", absl::StrFormat("%08x", RandomId() >> 32)});
  return absl::OkStatus();
}

// A flag that the user gave stays.
void SetEndpoint(const std::string& host, uint32_t port, Settings& flags) {
  if (flags.Text("rdzv-backend", "static") == "static") {
    flags.SetDefault("master-addr", {"the first host", host});
    flags.SetDefault("master-port", {"a free port", absl::StrCat(port)});
    return;
  }
  proto::Address address;
  address.set_host(flags.Text("master-addr", host));
  address.set_port(flags.Int("master-port", static_cast<int>(port), 1, 65535)
                       .value_or(port));
  flags.SetDefault("rdzv-endpoint", {"the first host", HostPort(address)});
}

// Finds here, and once, what every node would refuse.
absl::StatusOr<NodeOptions> ReadAsFirstNode(const Invocation& invocation,
                                            CommandLine line, size_t hosts,
                                            const Environment& passed) {
  NodeOptions options{.environment = passed};
  SetEndpoint("first-host", 1, line.flags);
  RETURN_IF_ERROR(ReadJobOptions(line.flags, options));
  RETURN_IF_ERROR(ReadWorkerOptions(line.flags, options));
  if (invocation.subcommand == Subcommand::kRun) {
    RETURN_IF_ERROR(ReadRunCommand(line, invocation, options));
  } else if (invocation.subcommand == Subcommand::kCheck) {
    RETURN_IF_ERROR(ReadCheckCommand(line, options));
  }
  const proto::JobRules& rules = options.rules();
  if (hosts < rules.min_nodes() ||
      (rules.static_ranks() && hosts > rules.max_nodes())) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is %s, but the list has %s. Leave it out, or change the list.",
        line.flags.Find("nnodes")->source, line.flags.Text("nnodes", ""),
        Count(hosts, "host")));
  }
  return options;
}

proto::RemoteJob JobFor(const CommandLine& line, const Environment& passed,
                        const RemoteHost& host, size_t index) {
  Settings flags = line.flags;
  flags.Set("node-rank", {"the host's place in the list", absl::StrCat(index)});
  if (host.slots) {
    flags.SetDefault("nproc-per-node", {"slots", absl::StrCat(*host.slots)});
  }
  // The hosts may share the folder.
  if (index > 0) {
    flags.Erase("report");
    flags.Erase("results");
  }

  proto::RemoteJob job;
  for (const auto& [name, setting] : flags.all()) {
    proto::RemoteJob::Entry& flag = *job.add_flags();
    flag.set_name(name);
    flag.set_value(setting.value);
    flag.set_source(setting.source);
  }
  for (const auto& [name, value] : passed) {
    proto::RemoteJob::Entry& variable = *job.add_variables();
    variable.set_name(name);
    variable.set_value(value);
  }
  job.mutable_command()->Add(line.command.begin(), line.command.end());
  return job;
}

// The list's name for the first host may be an alias of ssh's, or localhost.
std::string ChooseMasterHost(const proto::RemoteJob& job) {
  const auto& names = job.master_hosts();
  const auto usable = std::ranges::find_if(names, [](const std::string& name) {
    const auto addresses = Resolve(name, 0);
    return addresses.ok() && !addresses->front().IsLoopback();
  });
  return usable == names.end() ? names[0] : *usable;
}

}  // namespace

absl::Status BecomeFrontEnd(const Invocation& invocation, CommandLine line,
                            Environment passed, Environment environment) {
  ASSIGN_OR_RETURN(const std::vector<RemoteHost> hosts, ReadHosts(line.flags));
  ASSIGN_OR_RETURN(
      const std::string token,
      ReadSecret(line.flags, environment, WithoutOwnSecret::kMakeOne));
  if (token.empty()) {
    line.flags.Set("insecure", {"--insecure", ""});
  } else {
    passed[kTokenVariable] = token;
  }
  // These choose the Python, where a node has the same one.
  for (const char* name : {"PYTHON_EXEC", "VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto value = Lookup(environment, name)) {
      passed.emplace(name, *value);
    }
  }
  RETURN_IF_ERROR(SetSharedFlags(hosts.size(), line.flags));
  ASSIGN_OR_RETURN(const NodeOptions node,
                   ReadAsFirstNode(invocation, line, hosts.size(), passed));

  const proto::JobRules& rules = node.rules();
  FrontEndOptions options{
      .environment = environment,
      .program = PathAsCalled(invocation.program, environment),
      .subcommand = NameOf(invocation.subcommand),
      .min_nodes = rules.min_nodes(),
      .survives_first_host = rules.failover(),
      .has_prefixes = node.workers.logs.label || node.workers.logs.tee.any(),
      .stop_signals = node.stop_signals,
      .connect_timeout = node.agent.connect_timeout,
      .grace = node.agent.grace,
      .patience = node.hosting == Hosting::kAlone
                      ? kPatienceWithOneHost
                      : Lease(rules) * kLeasesOfPatience};
  if (IsIgnored(SIGHUP)) std::erase(options.stop_signals, SIGHUP);
  if (invocation.subcommand == Subcommand::kPipeline) {
    options.verdict_start = "pipeline ";
  }
  // Under this name, the program takes no subcommand.
  if (invocation.as_torchrun()) options.program = PathAsCalled("", environment);
  for (const RemoteHost& host : hosts) options.logins.push_back(host.login);
  options.job_for = [&](size_t index,
                        const proto::FromRemoteNode::Ready& first) {
    proto::RemoteJob job = JobFor(line, passed, hosts[index], index);
    job.add_master_hosts(hosts[0].login.substr(hosts[0].login.rfind('@') + 1));
    job.add_master_hosts(first.address());
    job.add_master_hosts(first.host_name());
    job.set_master_port(first.free_port());
    return job;
  };
  RunFrontEnd(options);
}

CommandLine AcceptRemoteJob(const proto::RemoteJob& job) {
  for (const proto::RemoteJob::Entry& variable : job.variables()) {
    setenv(variable.name().c_str(), variable.value().c_str(), 1);
  }
  CommandLine line{.command = {job.command().begin(), job.command().end()}};
  for (const proto::RemoteJob::Entry& flag : job.flags()) {
    line.flags.Set(flag.name(), {flag.source(), flag.value()});
  }
  SetEndpoint(ChooseMasterHost(job), job.master_port(), line.flags);
  return line;
}

}  // namespace muster
