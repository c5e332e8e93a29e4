// DeepSpeed, as under its own launcher.
#include "absl/strings/str_cat.h"
#include "launcher/runtime/frameworks/framework.h"

namespace muster {
namespace {

Environment Variables(const WorkerPlace& place) {
  return {{"CROSS_RANK", absl::StrCat(place.start.node_rank())},
          {"CROSS_SIZE", absl::StrCat(place.start.nodes())},
          {"LOCAL_SIZE", absl::StrCat(place.workers)}};
}

}  // namespace

const Framework kDeepSpeed = {.name = "deepspeed",
                              .variables = Variables,
                              .takes_local_rank_argument = true};

}  // namespace muster
