#include "launcher/schedulers/mpirun.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/config/endpoint.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/process/process_table.h"
#include "launcher/schedulers/hydra_hosts.h"

namespace muster {
namespace {

constexpr char kLoopback[] = "127.0.0.1";

struct Mpirun {
  std::string host;  // where mpirun itself runs; empty if that is not known
  // The same for all ranks, and different for each mpirun.
  std::string job_id;
  int port = 0;
};

Mpirun At(const std::string& host, const std::string& identity) {
  return {host, "mpi-" + JobIdOf(identity), PortOf(identity)};
}

bool IsOwnAddress(const std::string& host) { return LocalAddressOf(host).ok(); }

// From "1234.0;tcp://10.0.0.1,172.17.0.1:40000". Skips addresses that this
// machine has too, such as a container bridge's. If it has them all, mpirun
// runs here.
std::string HostOfUri(const std::string& uri) {
  constexpr std::string_view kScheme = "tcp://";
  const size_t scheme = uri.find(kScheme);
  if (scheme == std::string::npos) return "";
  const size_t begin = scheme + kScheme.size();
  const std::vector<std::string> hosts =
      absl::StrSplit(uri.substr(begin, uri.find(':', begin) - begin), ',');
  const auto foreign = std::ranges::find_if_not(hosts, IsOwnAddress);
  return foreign == hosts.end() ? kLoopback : *foreign;
}

// From "prterun-HOST-PID@1".
std::string HostOfNamespace(const std::string& name) {
  const size_t first = name.find('-');
  const size_t last = name.rfind('-');
  return first == last ? "" : name.substr(first + 1, last - first - 1);
}

std::optional<Mpirun> FindOpenMpi(const Environment& environment) {
  const auto uri = Lookup(environment, "OMPI_MCA_orte_hnp_uri");  // before 5
  const std::string name = Lookup(environment, "PMIX_NAMESPACE").value_or("");
  if (!uri && name.empty()) return std::nullopt;
  return uri ? At(HostOfUri(*uri), *uri) : At(HostOfNamespace(name), name);
}

// Hydra's proxy has mpiexec's HOST:PORT among its arguments.
std::optional<Mpirun> FindHydra(pid_t worker) {
  std::map<pid_t, ProcessInfo> processes;
  for (const ProcessInfo& p : AllProcesses()) processes[p.id.pid] = p;
  for (auto process = processes.extract(worker); !process.empty();
       process = processes.extract(process.mapped().parent)) {
    const std::vector<std::string> words = absl::StrSplit(
        ReadFile(process.mapped().folder + "/cmdline").value_or(""), '\0');
    const auto flag = std::ranges::find(words, "--control-port");
    if (words[0].ends_with("pmi_proxy") && words.end() - flag > 1) {
      return At(flag[1].substr(0, flag[1].rfind(':')), flag[1]);
    }
  }
  return std::nullopt;
}

}  // namespace

void PlaceMpirunTask(const Task& task, pid_t worker,
                     const Environment& environment, LaunchPlan& plan) {
  const bool is_open_mpi = task.starter == Task::Starter::kOpenMpi;
  const std::optional<Mpirun> mpirun =
      is_open_mpi ? FindOpenMpi(environment) : FindHydra(worker);
  const char* ranks_here =
      is_open_mpi ? "OMPI_COMM_WORLD_LOCAL_SIZE" : "MPI_LOCALNRANKS";
  const bool one_machine =
      Lookup(environment, ranks_here) == absl::StrCat(task.world_size);
  if (!mpirun || (mpirun->host.empty() && !one_machine)) return;

  Placement& placement = plan.placement;
  placement.job_id = mpirun->job_id;
  if (!placement.master_port) placement.master_port = mpirun->port;
  if (placement.master_addr) return;
  // As in any job of one machine, nothing listens on the network.
  if (one_machine) plan.bind_address = {kLoopback, "the job's address"};
  // Under c10d any rank on mpirun's host can be the master, not only rank 0.
  placement.backend = Backend::kC10d;
  placement.endpoint = {
      Endpoint{one_machine ? kLoopback : mpirun->host, placement.master_port},
      "mpirun's host"};
}

FoundCopies FindMpirunCopies(const Environment& environment) {
  // The job's size, the rank, and the same two on this host.
  const std::vector<std::string> open_mpi = {
      "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK",
      "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
      "OMPI_COMM_WORLD_NODE_RANK"};
  const std::vector<std::string> hydra = {"PMI_SIZE", "PMI_RANK",
                                          "MPI_LOCALNRANKS", "MPI_LOCALRANKID"};
  const bool is_open_mpi = Lookup(environment, open_mpi[2]).has_value();
  if (!is_open_mpi && !Lookup(environment, hydra[2])) return std::nullopt;
  const std::vector<std::string>& names = is_open_mpi ? open_mpi : hydra;
  const auto number = [&](const std::string& name, int min, int max) {
    return ParseInt(name, Lookup(environment, name).value_or(""), min, max);
  };
  const Mpirun mpirun =
      (is_open_mpi ? FindOpenMpi(environment) : FindHydra(getpid()))
          .value_or(Mpirun());
  Copies copies{
      .starter = "mpirun",
      .identity = mpirun.job_id,
      .hosts = 0,
      .has_fixed_ranks = false,
      .master_host = mpirun.host,
      .no_replacements = true,
      .hint =
          "the nodes meet on mpirun's own host. If no rank runs there, give "
          "--master-addr with a host that has one.",
      .own_variables = names};
  ASSIGN_OR_RETURN(copies.count, number(names[0], 1, kMaxWorldSize));
  ASSIGN_OR_RETURN(copies.host_rank, number(names[1], 0, copies.count - 1));
  ASSIGN_OR_RETURN(copies.count_here, number(names[2], 1, copies.count));
  ASSIGN_OR_RETURN(copies.local_rank,
                   number(names[3], 0, copies.count_here - 1));
  constexpr char kHosts[] = "OMPI_MCA_orte_num_nodes";  // before 5
  if (copies.count_here == copies.count) {
    copies.hosts = 1;
  } else if (is_open_mpi && Lookup(environment, kHosts)) {
    ASSIGN_OR_RETURN(copies.hosts, number(kHosts, 2, copies.count));
  } else if (!is_open_mpi && Lookup(environment, "PMI_FD")) {
    ASSIGN_OR_RETURN(const int fd, number("PMI_FD", 0, kAny));
    copies.ask_for_hosts = [fd, ranks = copies.count] {
      return AskHydraForHosts(fd, ranks);
    };
  }
  return copies;
}

}  // namespace muster
