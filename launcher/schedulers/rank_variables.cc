#include "launcher/schedulers/rank_variables.h"

#include <optional>

#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/status_macros.h"

namespace muster {

absl::Status PlaceByRankVariables(const Environment& environment,
                                  LaunchPlan& plan) {
  ASSIGN_OR_RETURN(const std::optional<Bootstrap> read,
                   ReadBootstrap(environment));
  const Bootstrap bootstrap = read.value_or(Bootstrap());
  Placement& placement = plan.placement;
  placement.nodes.SetDefault(NodeCount::Exactly(bootstrap.world_size),
                             "WORLD_SIZE");
  placement.node_rank.SetDefault(bootstrap.rank, "RANK");
  placement.master_addr.SetDefault(bootstrap.master_addr, "MASTER_ADDR");
  if (!placement.master_port) placement.master_port = bootstrap.master_port;
  plan.remarks.push_back(absl::StrFormat(
      "placed by RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT: node %d of %d, "
      "master at %s:%d",
      bootstrap.rank, bootstrap.world_size, bootstrap.master_addr,
      bootstrap.master_port));
  return absl::OkStatus();
}

}  // namespace muster
