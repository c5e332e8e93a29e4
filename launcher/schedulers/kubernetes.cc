#include "launcher/schedulers/kubernetes.h"

#include <optional>
#include <string>

#include "common/status_macros.h"

namespace muster {

absl::Status PlaceByCompletionIndex(const Environment& environment,
                                    LaunchPlan& plan) {
  constexpr char kIndex[] = "JOB_COMPLETION_INDEX";
  const std::optional<std::string> index = Lookup(environment, kIndex);
  Placement& placement = plan.placement;
  // With one node, the index only tells independent jobs apart.
  if (!index || placement.node_rank || !placement.is_static() ||
      placement.nodes.value_or({}).max == 1) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const int rank, (Setting{kIndex, *index}.Int(0, kAny)));
  placement.node_rank = {rank, kIndex};
  return absl::OkStatus();
}

}  // namespace muster
