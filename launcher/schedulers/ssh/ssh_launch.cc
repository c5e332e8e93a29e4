#include "launcher/schedulers/ssh/ssh_launch.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/check_worker.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/base/random_id.h"
#include "launcher/base/wording.h"
#include "launcher/core/job_rules.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/security/token.h"
#include "launcher/runtime/setup/installation.h"
#include "launcher/runtime/setup/job_options.h"
#include "launcher/runtime/setup/security_options.h"
#include "launcher/runtime/setup/worker_command.h"
#include "launcher/runtime/setup/worker_options.h"
#include "launcher/schedulers/ssh/front_end.h"
#include "launcher/schedulers/ssh/host_file.h"
#include "launcher/schedulers/ssh/remote_node.h"
#include "proto/front_end.pb.h"

namespace muster {
namespace {

// How long ssh may be silent before both ends take it for lost. A slow link to
// the user should not end a job that is itself healthy.
constexpr int kLeasesOfSilence = 4;
constexpr absl::Duration kSilenceWithOneHost = absl::Minutes(1);

absl::StatusOr<std::vector<RemoteHost>> ReadHosts(const LaunchPlan& plan) {
  if (plan.hosts) return ParseHosts(*plan.hosts, "--hosts");
  const std::string& path = *plan.host_file;
  // It may be a pipe.
  const std::ifstream file(path);
  if (!file) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot read --hostfile ", path, ": ", ErrorText(errno), "."));
  }
  std::ostringstream text;
  text << file.rdbuf();
  return ParseHosts(text.str(), path);
}

absl::Status RefuseFlagsForOneNode(const LaunchPlan& plan) {
  const auto refuse = [](const auto& given, const char* reason) {
    if (!given) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s does not go with a list of hosts: %s. Leave it out.",
        given.origin().source, reason));
  };
  const Placement& placement = plan.placement;
  RETURN_IF_ERROR(
      refuse(placement.node_rank, "the order of the hosts gives the ranks"));
  RETURN_IF_ERROR(refuse(placement.standalone, "it means this node alone"));
  RETURN_IF_ERROR(refuse(placement.local_addr, "each host has its own"));
  return refuse(plan.workers.stdin_rank, "input is not passed on");
}

void PlaceOnHost(const proto::RemoteJob& job, const std::string& master_host,
                 int master_port, LaunchPlan& plan) {
  Placement& placement = plan.placement;
  if (!placement.backend && placement.nodes && placement.nodes->is_range) {
    placement.backend = Backend::kC10d;
  }
  placement.SetDefaults(job.hosts(), job.node_rank(), master_host, master_port,
                        "the list of hosts");
  if (!placement.is_static()) {
    if (placement.master_port == 0) placement.master_port = master_port;
    placement.endpoint.SetDefault(
        {*placement.master_addr, placement.master_port}, "the first host");
  }
  if (!placement.job_id) placement.job_id = job.job_id();
  if (job.slots() > 0) placement.workers.SetDefault({job.slots()}, "slots");
  plan.secret = {.insecure = job.insecure()};
  plan.pipeline.text = job.pipeline_text();
  // Only the first host writes these, since the hosts may share the folder.
  if (job.node_rank() > 0) {
    plan.failures.report_file = {};
    plan.pipeline.results_file.clear();
  }
}

// Reports here, and once, the mistakes for which every node would fail.
absl::StatusOr<NodeOptions> TryAsFirstNode(const proto::RemoteJob& job,
                                           LaunchPlan plan,
                                           const Environment& passed) {
  NodeOptions options{.environment = passed};
  PlaceOnHost(job, "first-host", 1, plan);
  RETURN_IF_ERROR(SetJobOptions(plan, options));
  RETURN_IF_ERROR(SetWorkerOptions(plan, options));
  if (plan.command != Command::kPipeline) {
    RETURN_IF_ERROR(SetWorkerCommand(plan, options));
  }
  const proto::JobRules& rules = options.rules();
  const size_t hosts = job.hosts();
  if (hosts < rules.min_nodes() ||
      (rules.static_ranks() && hosts > rules.max_nodes())) {
    const Setting& nodes = plan.placement.nodes.origin();
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is %s, but the list has %s. Leave it out, or change the list.",
        nodes.source, nodes.value, Count(hosts, "host")));
  }
  return options;
}

// The part of the job that is the same for all hosts.
proto::RemoteJob CommonJob(const ParsedCommand& parsed,
                           const Environment& passed,
                           const Environment& environment) {
  proto::RemoteJob job;
  // These flags have done their work here.
  for (const std::string& word :
       parsed.ArgumentsWithout({"hosts", "hostfile", "env", "token-file"})) {
    job.add_arguments(word);
  }
  const auto fill = [](proto::RemoteJob::Variable* variable, const auto& pair) {
    variable->set_name(pair.first);
    variable->set_value(pair.second);
  };
  for (const auto& pair : environment) {
    if (pair.first.starts_with("PET_")) fill(job.add_flag_defaults(), pair);
  }
  for (const auto& pair : passed) fill(job.add_variables(), pair);
  job.set_job_id(absl::StrFormat("%08x", RandomId() >> 32));
  return job;
}

FrontEndOptions OptionsFor(const LaunchPlan& plan, const NodeOptions& node,
                           const Environment& environment) {
  const proto::JobRules& rules = node.rules();
  return {
      .environment = environment,
      // A link named torchrun takes no command, so nodes need the binary
      // itself.
      .program = PathAsCalled(
          IsTorchrun(plan.invoked_as) ? "" : plan.invoked_as, environment),
      .subcommand = CommandOf(plan.command).name,
      .verdict_start =
          plan.command == Command::kPipeline ? "pipeline " : "job ",
      .min_nodes = rules.min_nodes(),
      .survives_first_host = rules.failover(),
      .has_prefixes = node.workers.logs.label || node.workers.logs.tee.any(),
      .stop_signals = node.stop_signals,
      .connect_timeout = node.agent.connect_timeout,
      .grace = node.agent.grace,
      .silence_limit = node.hosting == Hosting::kAlone
                           ? kSilenceWithOneHost
                           : Lease(rules) * kLeasesOfSilence};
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

absl::Status BecomeFrontEnd(const ParsedCommand& parsed, const LaunchPlan& plan,
                            Environment passed, Environment environment) {
  ASSIGN_OR_RETURN(const std::vector<RemoteHost> hosts, ReadHosts(plan));
  RETURN_IF_ERROR(RefuseFlagsForOneNode(plan));
  ASSIGN_OR_RETURN(
      const std::string token,
      ReadSecret(plan.secret, environment, WithoutOwnSecret::kMakeOne));
  if (!token.empty()) passed[kTokenVariable] = token;
  // These choose the Python, where a node has the same one.
  for (const char* name : {"PYTHON_EXEC", "VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto value = Lookup(environment, name)) {
      passed.emplace(name, *value);
    }
  }
  proto::RemoteJob common = CommonJob(parsed, passed, environment);
  common.set_pipeline_text(plan.pipeline.text);
  common.set_insecure(token.empty());
  common.set_hosts(static_cast<int>(hosts.size()));
  ASSIGN_OR_RETURN(const NodeOptions node,
                   TryAsFirstNode(common, plan, passed));

  FrontEndOptions options = OptionsFor(plan, node, environment);
  for (const RemoteHost& host : hosts) options.logins.push_back(host.login);
  options.job_for = [&](size_t index,
                        const proto::FromRemoteNode::Ready& first) {
    proto::RemoteJob job = common;
    job.set_node_rank(static_cast<int>(index));
    job.set_slots(hosts[index].slots.value_or(0));
    if (plan.command == Command::kCheck) {
      proto::RemoteJob::Variable& login = *job.add_variables();
      login.set_name(kCheckLoginVariable);
      login.set_value(hosts[index].login);
    }
    job.add_master_hosts(hosts[0].login.substr(hosts[0].login.rfind('@') + 1));
    job.add_master_hosts(first.address());
    job.add_master_hosts(first.host_name());
    job.set_master_port(static_cast<int>(first.free_port()));
    return job;
  };
  RunFrontEnd(options);
}

absl::StatusOr<LaunchPlan> AwaitRemotePlan(const Command& command,
                                           const std::string& invoked_as) {
  ASSIGN_OR_RETURN(const proto::RemoteJob job, AwaitRemoteJob());
  for (const proto::RemoteJob::Variable& variable : job.variables()) {
    setenv(variable.name().c_str(), variable.value().c_str(), 1);
  }
  Environment defaults;
  for (const proto::RemoteJob::Variable& variable : job.flag_defaults()) {
    defaults[variable.name()] = variable.value();
  }
  const std::vector<std::string> arguments(job.arguments().begin(),
                                           job.arguments().end());
  ASSIGN_OR_RETURN(const ParsedCommand parsed,
                   ParseCommand(command, arguments, defaults));
  ASSIGN_OR_RETURN(LaunchPlan plan, ReadLaunchPlan(parsed, invoked_as));
  PlaceOnHost(job, ChooseMasterHost(job), job.master_port(), plan);
  return plan;
}

}  // namespace muster
