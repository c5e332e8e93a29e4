#include "launcher/commands/run/meeting_place.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/base/random_id.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

absl::StatusOr<Endpoint> ReadEndpoint(const Settings& flags, bool is_static) {
  if (!flags.Text("rdzv-endpoint", "").empty()) {
    const Setting& given = *flags.Find("rdzv-endpoint");
    ASSIGN_OR_RETURN(Endpoint endpoint, ParseEndpoint(given));
    if (is_static && !endpoint.port) {
      return given.Invalid("HOST:PORT, unless --rdzv-backend is c10d");
    }
    return endpoint;
  }
  if (!is_static) return Endpoint{"localhost"};
  Endpoint endpoint{flags.Text("master-addr", "127.0.0.1")};
  if (endpoint.host.starts_with('[') && endpoint.host.ends_with(']')) {
    endpoint.host = endpoint.host.substr(1, endpoint.host.size() - 2);
  }
  if (endpoint.host.empty() || std::ranges::count(endpoint.host, ':') == 1) {
    return flags.Find("master-addr")
        ->Invalid("a host or an address, with no port");
  }
  if (flags.Has("master-port")) {
    ASSIGN_OR_RETURN(endpoint.port, flags.Find("master-port")->Int(0, 65535));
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

absl::StatusOr<bool> IsStatic(const Settings& flags) {
  const std::string backend = flags.Text("rdzv-backend", "static");
  if (flags.Has("standalone") || backend == "c10d") return false;
  if (backend == "static") return true;
  return flags.Find("rdzv-backend")
      ->Invalid(
          "static or c10d. muster needs no etcd and loads no plug-in: use "
          "c10d, with --rdzv-endpoint naming one of the job's nodes");
}

// A job that nobody else can join needs no known port, and no lease.
void StandAlone(NodeOptions& options) {
  options.hosting = Hosting::kAlone;
  options.agent.endpoint.set_host("localhost");
  options.agent.hello.mutable_rules()->set_static_ranks(false);
}

}  // namespace

absl::StatusOr<Endpoint> ParseEndpoint(const Setting& setting) {
  const std::string text(absl::StripAsciiWhitespace(setting.value));
  const bool bracketed = text.starts_with('[');
  const size_t host_end = bracketed ? text.find(']') : text.find(':');
  Endpoint endpoint{bracketed ? text.substr(1, host_end - 1)
                              : text.substr(0, host_end)};
  const std::string rest = host_end == std::string::npos
                               ? ""
                               : text.substr(host_end + (bracketed ? 1 : 0));
  int port = 0;
  const bool has_port = rest.starts_with(':') &&
                        absl::SimpleAtoi(rest.substr(1), &port) && port >= 0 &&
                        port <= 65535;
  if (endpoint.host.empty() || (bracketed && host_end == std::string::npos) ||
      endpoint.host.find_first_of(" /,") != std::string::npos ||
      (!rest.empty() && !has_port)) {
    return setting.Invalid("HOST, HOST:PORT or [IPv6]:PORT");
  }
  if (has_port) endpoint.port = port;
  return endpoint;
}

absl::Status ReadMeetingPlace(const Settings& flags, const Settings& conf,
                              NodeOptions& options) {
  proto::Hello& hello = options.agent.hello;
  proto::JobRules& rules = *hello.mutable_rules();
  ASSIGN_OR_RETURN(const bool is_static, IsStatic(flags));
  rules.set_job_id(Printable(flags.Text("rdzv-id", "none")));
  rules.set_static_ranks(is_static);
  Endpoint endpoint{"localhost", 0};
  if (!flags.Has("standalone")) {
    ASSIGN_OR_RETURN(endpoint, ReadEndpoint(flags, is_static));
  }
  if (is_static && IsElastic(rules)) {
    options.remarks.push_back(absl::StrFormat(
        "warning: the job waits for all %d nodes. Add --rdzv-backend c10d to "
        "make it elastic.",
        rules.max_nodes()));
    rules.set_min_nodes(rules.max_nodes());
  }
  if (is_static || flags.Has("node-rank")) {
    const int last = is_static ? static_cast<int>(rules.max_nodes()) - 1 : kAny;
    const absl::StatusOr<int> rank = flags.Int("node-rank", 0, 0, last);
    if (!rank.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(rank.status().message(), " The job has ",
                       Count(rules.max_nodes(), "node"), " (--nnodes)."));
    }
    hello.set_node_rank(*rank);
  }

  options.may_stand_alone = !endpoint.port && rules.max_nodes() == 1;
  // With an id, at an address that others can dial, it may have spares.
  const bool expects_spares =
      !is_static && flags.Has("rdzv-id") && !IsLoopbackName(endpoint.host);
  const bool any_port =
      endpoint.port == 0 || (options.may_stand_alone && !expects_spares);
  if (any_port && rules.min_nodes() > 1) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the job has %d nodes, but %s leaves the others no port to dial. Give "
        "--rdzv-endpoint HOST:PORT, or --master-addr and --master-port.",
        rules.min_nodes(),
        flags.Has("standalone") ? "--standalone" : "port 0"));
  }
  if (any_port) {
    if (is_static || flags.Has("standalone")) rules.set_job_id(NewUuid());
    rules.set_max_nodes(1);
    StandAlone(options);
    return absl::OkStatus();
  }

  options.agent.endpoint.set_host(endpoint.host);
  options.agent.endpoint.set_port(
      endpoint.port.value_or(is_static ? kStaticPort : kC10dPort));
  bool is_host = hello.node_rank() == 0;
  if (!is_static && !conf.Has("is_host")) return absl::OkStatus();
  if (!is_static && !absl::SimpleAtob(conf.Text("is_host", ""), &is_host)) {
    return conf.Find("is_host")->Invalid("true or false");
  }
  options.hosting = is_static && rules.max_nodes() == 1 ? Hosting::kAlone
                    : is_host                           ? Hosting::kAlways
                                                        : Hosting::kNever;
  return absl::OkStatus();
}

}  // namespace muster
