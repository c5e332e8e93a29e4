#include "common/bootstrap.h"

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/slurm_step.h"
#include "common/status_macros.h"

namespace muster {
namespace {

constexpr std::array<const char*, 4> kVariables = {"MASTER_ADDR", "MASTER_PORT",
                                                   "WORLD_SIZE", "RANK"};

absl::StatusOr<Task> ReadRanks(const Environment& environment,
                               Task::Starter starter, const std::string& rank,
                               const std::string& size) {
  Task task{.starter = starter, .rank_variable = rank, .size_variable = size};
  ASSIGN_OR_RETURN(
      task.world_size,
      ParseInt(size, Lookup(environment, size).value_or(""), 1, kMaxWorldSize));
  ASSIGN_OR_RETURN(task.rank,
                   ParseInt(rank, Lookup(environment, rank).value_or(""), 0,
                            task.world_size - 1));
  return task;
}

// mpirun comes before Slurm, since it starts its daemons as a step's tasks.
absl::StatusOr<std::optional<Task>> ReadStartersTask(
    const Environment& environment) {
  using enum Task::Starter;
  if (Lookup(environment, "OMPI_COMM_WORLD_SIZE")) {
    return ReadRanks(environment, kOpenMpi, "OMPI_COMM_WORLD_RANK",
                     "OMPI_COMM_WORLD_SIZE");
  }
  const bool is_hydra = Lookup(environment, "MPI_LOCALNRANKS").has_value();
  // srun can serve PMI too.
  if (!is_hydra && InSlurmStep(environment)) {
    return ReadRanks(environment, kSlurm, "SLURM_PROCID",
                     "SLURM_STEP_NUM_TASKS");
  }
  if (Lookup(environment, "PMI_SIZE")) {
    return ReadRanks(environment, kPmi, "PMI_RANK", "PMI_SIZE");
  }
  if (!is_hydra && !Lookup(environment, "PMIX_RANK")) return std::nullopt;
  return absl::InvalidArgumentError(
      "The launcher of this process does not tell it the job's size. Set RANK, "
      "WORLD_SIZE, MASTER_ADDR and MASTER_PORT.");
}

// Job scripts often export some of MASTER_ADDR, MASTER_PORT, WORLD_SIZE and
// RANK. That is harmless if they agree with `task`.
bool AgreesWithVariables(const Task& task, const Environment& environment) {
  const auto agrees = [&](const char* name, int value) {
    const std::optional<std::string> text = Lookup(environment, name);
    return !text || *text == std::to_string(value);
  };
  return agrees("RANK", task.rank) && agrees("WORLD_SIZE", task.world_size);
}

}  // namespace

bool HasBootstrap(const Environment& environment) {
  return std::ranges::all_of(kVariables, [&](const char* name) {
    return Lookup(environment, name).has_value();
  });
}

absl::StatusOr<std::optional<Bootstrap>> ReadBootstrap(
    const Environment& environment) {
  std::vector<std::string> set;
  std::vector<std::string> unset;
  for (const char* name : kVariables) {
    (Lookup(environment, name) ? set : unset).emplace_back(name);
  }
  if (set.empty()) return std::nullopt;
  if (!unset.empty()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s %s not set, but %s %s. Set all four to join a job, or none for a "
        "job of one process.",
        absl::StrJoin(unset, ", "), unset.size() == 1 ? "is" : "are",
        absl::StrJoin(set, ", "), set.size() == 1 ? "is" : "are"));
  }
  const auto number = [&](const char* name, int min, int max) {
    return ParseInt(name, environment.at(name), min, max);
  };
  Bootstrap bootstrap{.master_addr = environment.at("MASTER_ADDR")};
  ASSIGN_OR_RETURN(bootstrap.master_port, number("MASTER_PORT", 1, 65535));
  ASSIGN_OR_RETURN(bootstrap.world_size,
                   number("WORLD_SIZE", 1, kMaxWorldSize));
  ASSIGN_OR_RETURN(bootstrap.rank,
                   number("RANK", 0, std::numeric_limits<int>::max()));
  if (bootstrap.rank >= bootstrap.world_size) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "RANK is %d, but WORLD_SIZE is %d. Ranks go from 0 to %d.",
        bootstrap.rank, bootstrap.world_size, bootstrap.world_size - 1));
  }
  return bootstrap;
}

absl::StatusOr<std::optional<Task>> ReadTask(const Environment& environment) {
  if (!HasBootstrap(environment)) {
    ASSIGN_OR_RETURN(std::optional<Task> task, ReadStartersTask(environment));
    if (task && AgreesWithVariables(*task, environment)) return task;
  }
  ASSIGN_OR_RETURN(const std::optional<Bootstrap> bootstrap,
                   ReadBootstrap(environment));
  if (!bootstrap) return std::nullopt;
  return ReadRanks(environment, Task::Starter::kVariables, "RANK",
                   "WORLD_SIZE");
}

absl::StatusOr<bool> HasPeers(const Environment& environment) {
  ASSIGN_OR_RETURN(const std::optional<Task> task, ReadTask(environment));
  return task && task->world_size > 1;
}

absl::StatusOr<int> ParseInt(const std::string& name, const std::string& text,
                             int min, int max) {
  int value = 0;
  if (absl::SimpleAtoi(text, &value) && value >= min && value <= max) {
    return value;
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is '%s', but must be a whole number %s.", name, text,
                      max == std::numeric_limits<int>::max()
                          ? absl::StrFormat("of at least %d", min)
                          : absl::StrFormat("from %d to %d", min, max)));
}

}  // namespace muster
