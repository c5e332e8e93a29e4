#include "launcher/schedulers/skypilot.h"

#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "common/bootstrap.h"
#include "common/status_macros.h"

namespace muster {

FoundCopies FindSkyPilotCopies(const Environment& environment) {
  const auto rank = Lookup(environment, "SKYPILOT_NODE_RANK");
  if (!rank) return std::nullopt;
  const std::string list =
      Lookup(environment, "SKYPILOT_NODE_IPS").value_or("");
  const std::vector<std::string> hosts =
      absl::StrSplit(list, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  if (hosts.empty()) {
    return absl::InvalidArgumentError(
        "SKYPILOT_NODE_RANK is set, but SKYPILOT_NODE_IPS names no host. Pass "
        "it on too, or give --standalone.");
  }
  const int count = static_cast<int>(hosts.size());
  ASSIGN_OR_RETURN(const int own,
                   ParseInt("SKYPILOT_NODE_RANK", *rank, 0, count - 1));
  return Copies{
      .starter = "the SkyPilot task",
      .identity = Lookup(environment, "SKYPILOT_TASK_ID").value_or(list),
      .count = count,
      .hosts = count,
      .host_rank = own,
      .master_host = hosts[0],
      // A recovery starts the whole task again.
      .no_replacements = true,
      .hint =
          "every node of the task must run this command, with the same "
          "MUSTER_TOKEN: give it with `sky launch --secret`. --standalone "
          "keeps "
          "to this node."};
}

}  // namespace muster
