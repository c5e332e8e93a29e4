#include "launcher/runtime/setup/rendezvous.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/base/random_id.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

absl::StatusOr<Endpoint> ChooseEndpoint(const Placement& placement) {
  if (placement.standalone) return Endpoint{"localhost", 0};
  if (const auto& given = placement.endpoint; given && !given->host.empty()) {
    if (given->port || !placement.is_static()) return *given;
    return given.origin().Invalid("HOST:PORT, unless --rdzv-backend is c10d");
  }
  if (!placement.is_static()) return Endpoint{"localhost"};
  Endpoint endpoint{placement.master_addr.value_or("127.0.0.1"),
                    placement.master_port};
  if (endpoint.host.starts_with('[') && endpoint.host.ends_with(']')) {
    endpoint.host = endpoint.host.substr(1, endpoint.host.size() - 2);
  }
  if (endpoint.host.empty() || std::ranges::count(endpoint.host, ':') == 1) {
    return placement.master_addr.origin().Invalid(
        "a host or an address, with no port");
  }
  return endpoint;
}

std::string NewUuid() {
  const uint64_t high = RandomId();
  const uint64_t low = RandomId();
  return absl::StrFormat("%08x-%04x-4%03x-%04x-%012x", high >> 32,
                         high >> 16 & 0xffff, high >> 4 & 0xfff,
                         low >> 50 | 0x8000, low >> 1 & 0xffffffffffff);
}

absl::Status SetNodeRank(const Given<int>& rank, proto::Hello& hello) {
  const proto::JobRules& rules = hello.rules();
  if (!rank && !rules.static_ranks()) return absl::OkStatus();
  const int last =
      rules.static_ranks() ? static_cast<int>(rules.max_nodes()) - 1 : kAny;
  if (rank && (*rank < 0 || *rank > last)) {
    return absl::InvalidArgumentError(absl::StrCat(
        rank.origin().Int(0, last).status().message(), " The job has ",
        Count(rules.max_nodes(), "node"), " (--nnodes)."));
  }
  hello.set_node_rank(rank.value_or(0));
  return absl::OkStatus();
}

void SetHints(const LaunchPlan& plan, NodeOptions& options) {
  AgentSettings& agent = options.agent;
  const std::string& host = agent.endpoint.host();
  const char* flag =
      options.rules().static_ranks() ? "--master-addr" : "--rdzv-endpoint";
  agent.hint_with_master = plan.hint_for_wait;
  if (agent.hint_with_master.empty() && IsLoopbackName(host)) {
    agent.hint_with_master = absl::StrFormat(
        "%s is a different machine on every host. If the job has several "
        "hosts, give all nodes the same %s, with the name of one.",
        host, flag);
  }
  agent.hint_without_master = agent.hint_with_master;
  if (agent.hint_without_master.empty() &&
      options.hosting == Hosting::kIfLocal) {
    agent.hint_without_master = absl::StrFormat(
        "the node that has the address %s starts the master, and this one has "
        "not. If no node has it, as behind NAT, give --rdzv-conf is_host=true "
        "to the one that it leads to.",
        host);
  } else if (agent.hint_without_master.empty() &&
             options.rules().static_ranks()) {
    agent.hint_without_master = absl::StrFormat(
        "node rank 0 starts the master, so it must run on %s.", host);
  }
}

}  // namespace

absl::Status SetRendezvous(const LaunchPlan& plan, NodeOptions& options) {
  const Placement& placement = plan.placement;
  const bool is_static = placement.is_static();
  proto::Hello& hello = options.agent.hello;
  proto::JobRules& rules = *hello.mutable_rules();
  rules.set_min_nodes(placement.nodes.value_or({}).min);
  rules.set_max_nodes(placement.nodes.value_or({}).max);
  rules.set_job_id(Printable(placement.job_id.value_or("none")));
  rules.set_static_ranks(is_static);
  rules.set_started_nodes(placement.started_nodes);
  // Whoever gives a time to wait expects nodes to come.
  rules.set_no_replacements(placement.started_nodes > 0 &&
                            !plan.rendezvous.join_timeout);
  ASSIGN_OR_RETURN(const Endpoint endpoint, ChooseEndpoint(placement));
  if (is_static && IsElastic(rules)) {
    options.remarks.push_back(absl::StrFormat(
        "warning: the job waits for all %d nodes. Add --rdzv-backend c10d to "
        "make it elastic.",
        rules.max_nodes()));
    rules.set_min_nodes(rules.max_nodes());
  }
  RETURN_IF_ERROR(SetNodeRank(placement.node_rank, hello));

  options.may_stand_alone = !endpoint.port && rules.max_nodes() == 1;
  // Spares may join even a job of one node, if it has an id and an address
  // that others can reach.
  const bool expects_spares =
      !is_static && placement.job_id && !IsLoopbackName(endpoint.host);
  const bool any_port =
      endpoint.port == 0 || (options.may_stand_alone && !expects_spares);
  if (any_port && rules.min_nodes() > 1) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the job has %d nodes, but %s leaves the others no port to dial. Give "
        "--rdzv-endpoint HOST:PORT, or --master-addr and --master-port.",
        rules.min_nodes(), placement.standalone ? "--standalone" : "port 0"));
  }
  if (any_port) {
    if (is_static || placement.standalone) rules.set_job_id(NewUuid());
    rules.set_max_nodes(1);
    rules.set_static_ranks(false);
    // A job that nobody else can join needs no known port, and no lease.
    options.hosting = Hosting::kAlone;
    options.agent.endpoint.set_host("localhost");
    return absl::OkStatus();
  }

  options.agent.endpoint.set_host(endpoint.host);
  options.agent.endpoint.set_port(
      endpoint.port.value_or(is_static ? kStaticPort : kC10dPort));
  if (is_static || plan.rendezvous.is_host) {
    const bool is_host =
        is_static ? hello.node_rank() == 0 : *plan.rendezvous.is_host;
    options.hosting = is_static && rules.max_nodes() == 1 ? Hosting::kAlone
                      : is_host                           ? Hosting::kAlways
                                                          : Hosting::kNever;
  }
  SetHints(plan, options);
  return absl::OkStatus();
}

}  // namespace muster
