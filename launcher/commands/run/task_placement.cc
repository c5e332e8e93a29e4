#include "launcher/commands/run/task_placement.h"

#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/schedulers/mpirun.h"
#include "launcher/schedulers/slurm/slurm.h"
#include "launcher/schedulers/slurm/slurm_address.h"

namespace muster {
namespace {

constexpr char kRemedy[] =
    "Set MASTER_ADDR to rank 0's host and MASTER_PORT to a free port there, "
    "for all ranks.";

// Where the ranks meet unless MASTER_ADDR or MASTER_PORT says otherwise.
struct Derived {
  std::optional<std::string> host;
  std::optional<std::string> port;
  std::string job_id = "none";
  bool one_machine = false;
};

absl::StatusOr<Derived> Derive(const Task& task, pid_t worker,
                               const Environment& environment) {
  if (task.starter == Task::Starter::kVariables) return Derived();
  if (task.starter != Task::Starter::kSlurm) {
    const std::optional<Mpirun> mpirun = FindMpirun(task, worker, environment);
    if (!mpirun) return Derived();
    return Derived{mpirun->host, absl::StrCat(mpirun->port), mpirun->job_id,
                   mpirun->one_machine};
  }
  ASSIGN_OR_RETURN(const SlurmStep step, ReadSlurmStep(environment));
  Derived derived{"127.0.0.1", absl::StrCat(step.port), step.id,
                  step.nodes == 1};
  const auto given = Lookup(environment, "MASTER_ADDR");
  if (step.nodes == 1) return derived;
  if (given == "localhost" || given == "127.0.0.1" || given == "::1") {
    return absl::InvalidArgumentError(
        absl::StrFormat("MASTER_ADDR is %s, but the step has %d nodes. Unset "
                        "it, or set it to rank 0's host.",
                        *given, step.nodes));
  }
  if (!given) derived.host = AddressOfSlurmNode(step.first_node, environment);
  return derived;
}

}  // namespace

absl::StatusOr<std::string> PlaceTask(const Task& task, pid_t worker,
                                      const Environment& environment,
                                      Settings& flags) {
  ASSIGN_OR_RETURN(const Derived derived, Derive(task, worker, environment));
  const auto given_host = Lookup(environment, "MASTER_ADDR");
  const auto given_port = Lookup(environment, "MASTER_PORT");
  const auto& host = given_host ? given_host : derived.host;
  const auto& port = given_port ? given_port : derived.port;
  if (!host || !port) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s says that this is one of %d ranks, but not where the others are. "
        "%s",
        task.size_variable, task.world_size, kRemedy));
  }
  RETURN_IF_ERROR(ParseInt("MASTER_PORT", *port, 1, 65535).status());
  flags.Set("nnodes", {task.size_variable, absl::StrCat(task.world_size)});
  flags.Set("node-rank", {task.rank_variable, absl::StrCat(task.rank)});
  flags.Set("rdzv-id", {"the job's id", derived.job_id});
  if (derived.one_machine && !given_host) {
    // As in any job of one machine, nothing listens on the network.
    flags.Set("bind", {"the job's address", *host});
  }
  if (given_host || task.starter == Task::Starter::kSlurm) {
    flags.Set("master-addr", {"MASTER_ADDR", *host});
    flags.Set("master-port", {"MASTER_PORT", *port});
    return "";
  }
  // Any rank on mpirun's host can be the master: it need not have rank 0.
  flags.Set("rdzv-backend", {"", "c10d"});
  flags.Set("rdzv-endpoint", {"mpirun's host", *host + ":" + *port});
  return absl::StrCat(
      " The ranks meet on mpirun's own host. Does none run there? ", kRemedy);
}

}  // namespace muster
