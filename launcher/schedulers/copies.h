// Makes one job of the copies of this command that a scheduler runs.
#ifndef LAUNCHER_SCHEDULERS_COPIES_H_
#define LAUNCHER_SCHEDULERS_COPIES_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "launcher/config/launch_plan.h"

namespace muster {

struct Copies {
  std::string starter;   // for messages, as in "the PBS job"
  std::string identity;  // the same for all copies, and for no other job
  int count = 1;
  int hosts = 1;  // 0 if the starter does not tell
  // A way to learn `hosts` that is used only if it is needed. It may return 0.
  std::function<int()> ask_for_hosts;
  int host_rank = 0;
  // Otherwise `host_rank` only orders the hosts, and the master's is any one.
  bool has_fixed_ranks = true;
  std::string master_host;
  int count_here = 1;
  int local_rank = 0;
  bool no_replacements = false;
  // Why the others may never come.
  std::string hint;
  // Variables that describe a copy, and would mislead its workers.
  std::vector<std::string> own_variables;
};

// Nullopt if that scheduler did not start this process. A FailedPrecondition
// error means that it can run as a job by itself, after a warning.
using FoundCopies = absl::StatusOr<std::optional<Copies>>;

// One copy on each of `hosts`, in their order and without repeats. Returns an
// error that names `source` if `own` is not among them.
absl::StatusOr<Copies> OneOnEachHost(const std::vector<std::string>& hosts,
                                     const std::string& own,
                                     const std::string& source);

// Fills in what the flags leave open. Of the copies on a host, all but the
// first wait for that one, and then end the process.
absl::Status PlaceAmongCopies(const FoundCopies& found, LaunchPlan& plan);

// Short forms of an identity, on which all copies agree.
std::string JobIdOf(const std::string& identity);
int PortOf(const std::string& identity);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_COPIES_H_
