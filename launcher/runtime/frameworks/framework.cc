#include "launcher/runtime/frameworks/framework.h"

#include <numeric>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

// OneFlow reads torchrun's variables. Its ranks reach each other by gRPC. On
// nodes of different sizes it hangs in its import.
constexpr Framework kOneFlow = {.name = "oneflow",
                                .variables = BypassGrpcProxy,
                                .binds_master_port = true,
                                .wants_layout = true,
                                .needs_ipv4 = true,
                                .needs_equal_nodes = true};

// DI-engine reads torchrun's variables, unless it finds Slurm's, which count
// nodes rather than workers.
constexpr const char* kSlurmRanks[] = {"SLURM_LOCALID", "SLURM_PROCID",
                                       "SLURM_NTASKS"};
constexpr Framework kDiEngine = {.name = "di-engine",
                                 .hidden_prefixes = kSlurmRanks};

constexpr const Framework* kFrameworks[] = {
    &kTorch,      &kPaddle,    &kJax,      &kOneFlow,
    &kTensorFlow, &kDeepSpeed, &kDiEngine, &kMpi};

std::string Endpoint(const std::string& host, uint32_t port) {
  proto::Address address;
  address.set_host(host);
  address.set_port(port);
  return HostPort(address);
}

}  // namespace

std::string WorkerPlace::MasterEndpoint() const {
  return Endpoint(master_addr, start.store().port());
}

std::vector<std::string> WorkerPlace::WorkerEndpoints() const {
  std::vector<std::string> endpoints;
  for (const proto::Start::Node& node : start.layout()) {
    for (const uint32_t port : node.worker_ports()) {
      endpoints.push_back(Endpoint(node.address(), port));
    }
  }
  return endpoints;
}

std::string WorkerPlace::DeviceList() const {
  if (workers > 1 || gpus == 0) return absl::StrCat(device);
  std::vector<uint32_t> all(gpus);
  std::iota(all.begin(), all.end(), 0);
  return absl::StrJoin(all, ",");
}

std::vector<std::string> FrameworkNames() {
  std::vector<std::string> names;
  for (const Framework* framework : kFrameworks) {
    names.emplace_back(framework->name);
  }
  return names;
}

const Framework& FrameworkOf(const proto::JobRules& rules) {
  for (const Framework* framework : kFrameworks) {
    if (rules.framework() == framework->name) return *framework;
  }
  return kTorch;
}

absl::Status CheckLayout(const Framework& framework,
                         const proto::Start& start) {
  if (!framework.wants_layout) return absl::OkStatus();
  size_t ranks = 0;
  for (const proto::Start::Node& node : start.layout()) {
    ranks += framework.wants_worker_ports ? node.worker_ports_size()
                                          : node.workers();
    if (const uint32_t first = start.layout(0).workers();
        framework.needs_equal_nodes && node.workers() != first) {
      return absl::FailedPreconditionError(
          absl::StrFormat("%s needs nodes of one size, and they have %d and %d "
                          "workers. Give all the same --nproc-per-node.",
                          framework.name, first, node.workers()));
    }
    if (framework.needs_ipv4 && absl::StrContains(node.address(), ':')) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "%s cannot use IPv6, and a node has the address %s. Give the job an "
          "IPv4 endpoint, or each node a --local-addr.",
          framework.name, node.address()));
    }
  }
  if (ranks == start.world_size()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the master's list of workers is incomplete. Install the same version of "
      "muster on all nodes.");
}

Environment BypassGrpcProxy(const WorkerPlace& place) {
  const auto given = [&](const char* name) {
    return Lookup(place.inherited, name);
  };
  if (!given("grpc_proxy") && !given("https_proxy") && !given("http_proxy")) {
    return {};
  }
  std::set<std::string> hosts = {place.start.store().host()};
  for (const proto::Start::Node& node : place.start.layout()) {
    hosts.insert(node.address());
  }
  // gRPC reads no_proxy only where its own variable is not set.
  const std::string before =
      given("no_grpc_proxy").value_or(given("no_proxy").value_or(""));
  return {{"no_grpc_proxy", absl::StrCat(before, before.empty() ? "" : ",",
                                         absl::StrJoin(hosts, ","))}};
}

}  // namespace muster
