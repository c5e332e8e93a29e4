#include "launcher/runtime/frameworks/mpi.h"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/runtime/frameworks/framework.h"

namespace muster {
namespace {

using absl::StrCat;

// Without this, MPICH's ch3 device uses the host name, which may not resolve.
Environment OwnAddress(const proto::Start& start,
                       const Environment& inherited) {
  constexpr char kName[] = "MPIR_CVAR_CH3_INTERFACE_HOSTNAME";
  if (inherited.contains(kName)) return {};
  return {{kName, start.address()}};
}

Environment Variables(const WorkerPlace& place) {
  Environment variables = {
      {"PMI_FD", StrCat(kPmiFd)},
      {"PMI_RANK", StrCat(place.rank())},
      {"PMI_SIZE", StrCat(place.start.world_size())},
      {"MPI_LOCALRANKID", StrCat(place.local_rank)},
      {"MPI_LOCALNRANKS", StrCat(place.workers)},
  };
  variables.merge(OwnAddress(place.start, place.inherited));
  return variables;
}

bool IsOversubscribed(const proto::Start& start) {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 &&
         std::cmp_less(CPU_COUNT(&cpus), start.machine_size());
}

constexpr const char* kHidden[] = {"PMI_"};

}  // namespace

const Framework kMpi = {.name = "mpi",
                        .variables = Variables,
                        .hidden_prefixes = kHidden,
                        .wants_layout = true,
                        .speaks_pmi = true};

std::string MpiJobName(const proto::Start& start) {
  return StrCat("muster_", start.store().port(), "_", start.round());
}

std::string MpiHostName(const std::string& host) {
  const std::string name = host.substr(0, host.find_first_of(".,\n"));
  return name.empty() ? "host" : name;
}

Environment PmiPortVariables(const proto::Start& start, uint32_t local_rank,
                             uint32_t port, const Environment& inherited) {
  Environment variables = {{"PMI_PORT", StrCat("127.0.0.1:", port)},
                           {"PMI_ID", StrCat(start.first_rank() + local_rank)}};
  variables.merge(OwnAddress(start, inherited));
  return variables;
}

// PMIx_server_setup_fork would give these, but it needs a running server.
Environment PmixVariables(const proto::Hello& node, const proto::Start& start,
                          uint32_t local_rank, uint32_t port,
                          const std::string& scratch,
                          const Environment& inherited) {
  const std::string uri = StrCat("muster.0;tcp4://127.0.0.1:", port);
  Environment variables = {
      {"PMIX_NAMESPACE", MpiJobName(start)},
      {"PMIX_RANK", StrCat(start.first_rank() + local_rank)},
      {"PMIX_HOSTNAME", MpiHostName(node.host())},
      {"PMIX_SERVER_URI3", uri},
      {"PMIX_SERVER_URI4", uri},
      {"PMIX_SERVER_URI41", uri},
      {"PMIX_SECURITY_MODE", "native"},
      {"PMIX_GDS_MODULE", "hash"},
      // In Open MPI 4, these two declare a process to be alone unless mpirun
      // or srun has started it.
      {"OMPI_MCA_schizo", "^orte,slurm"},
  };
  const auto set_default = [&](const char* name, const std::string& value) {
    if (!inherited.contains(name)) variables[name] = value;
  };
  // MPICH 5 does not start if it is offered both protocols and has to choose.
  set_default("MPIR_CVAR_PMI_VERSION", "1");
  // Else ranks that wait would spin on the CPUs that the others need.
  if (IsOversubscribed(start)) set_default("OMPI_MCA_mpi_yield_when_idle", "1");
  // Two nodes of one machine would use the same names in /dev/shm.
  if (start.machine_size() > node.workers() && !scratch.empty()) {
    set_default("OMPI_MCA_btl_vader_backing_directory", scratch);
  }
  // Between nodes, Open MPI shuns loopback, which may be all that there is.
  if (start.nodes() > 1 && start.machine_size() == start.world_size() &&
      !inherited.contains("OMPI_MCA_btl_tcp_if_exclude")) {
    set_default("OMPI_MCA_btl_tcp_if_include", "lo");
  }
  return variables;
}

std::vector<std::string> MpiVariableNames(const Environment& inherited) {
  // A made-up job for which every optional variable is set.
  proto::Start start;
  start.set_nodes(2);
  start.set_world_size(CPU_SETSIZE + 1);
  start.set_machine_size(start.world_size());
  Environment variables = PmixVariables({}, start, 0, 0, "/", inherited);
  variables.merge(PmiPortVariables(start, 0, 0, inherited));
  std::vector<std::string> names;
  for (const auto& [name, value] : variables) names.push_back(name);
  return names;
}

Environment MpiTemplateVariables() {
  return {{"PMI_PORT", "127.0.0.1:0"}, {"PMI_ID", "0"}};
}

bool LeadsToOuterMpi(const std::string& name) {
  // Not all of PMIX_*, of which some configure the library.
  constexpr const char* kPrefixes[] = {"I_MPI_PMI",
                                       "OMPI_MCA_ess",
                                       "OMPI_MCA_orte_ess_",
                                       "OMPI_MCA_orte_hnp_uri",
                                       "OMPI_MCA_orte_jobfam_session_dir",
                                       "OMPI_MCA_orte_launch",
                                       "OMPI_MCA_orte_local_daemon_uri",
                                       "OMPI_MCA_orte_top_session_dir",
                                       "PMI_FD",
                                       "PMI_ID",
                                       "PMI_PORT",
                                       "PMIX_BFROP_",
                                       "PMIX_DSTORE_",
                                       "PMIX_GDS_MODULE",
                                       "PMIX_HOSTNAME",
                                       "PMIX_ID",
                                       "PMIX_NAMESPACE",
                                       "PMIX_RANK",
                                       "PMIX_SERVER_",
                                       "PMIX_SYSTEM_TMPDIR",
                                       "PMIX_VERSION"};
  // These are the user's own settings, though they share a prefix with
  // mpirun's.
  if (name.starts_with("OMPI_MCA_ess_singleton_") ||
      name == "OMPI_MCA_orte_launch_agent") {
    return false;
  }
  // Without a server's address, an inherited OMPI_MCA_schizo would keep Open
  // MPI 4 from running as a singleton.
  return name == "OMPI_MCA_schizo" ||
         std::ranges::any_of(kPrefixes, [&](const char* prefix) {
           return name.starts_with(prefix);
         });
}

}  // namespace muster
