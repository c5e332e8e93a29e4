// PaddlePaddle, as under paddle.distributed.launch. Rank 0 serves its store.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "launcher/runtime/frameworks/framework.h"

namespace muster {
namespace {

Environment Variables(const WorkerPlace& place) {
  using absl::StrCat;
  const std::vector<std::string> endpoints = place.WorkerEndpoints();
  Environment variables = {
      {"PADDLE_MASTER", place.MasterEndpoint()},
      {"PADDLE_TRAINER_ID", StrCat(place.rank())},
      {"PADDLE_GLOBAL_RANK", StrCat(place.rank())},
      {"PADDLE_TRAINERS_NUM", StrCat(place.start.world_size())},
      {"PADDLE_GLOBAL_SIZE", StrCat(place.start.world_size())},
      {"PADDLE_LOCAL_RANK", StrCat(place.local_rank)},
      {"PADDLE_RANK_IN_NODE", StrCat(place.local_rank)},
      {"PADDLE_LOCAL_SIZE", StrCat(place.workers)},
      {"PADDLE_NNODES", StrCat(place.start.nodes())},
      {"PADDLE_CURRENT_ENDPOINT", endpoints[place.rank()]},
      {"PADDLE_TRAINER_ENDPOINTS", absl::StrJoin(endpoints, ",")},
      {"FLAGS_selected_gpus", place.DeviceList()},
      {"FLAGS_selected_xpus", StrCat(place.device)},
  };
  if (place.gpus == 0 && !place.inherited.contains("PADDLE_DISTRI_BACKEND")) {
    variables["PADDLE_DISTRI_BACKEND"] = "gloo";
  }
  return variables;
}

}  // namespace

const Framework kPaddle = {.name = "paddle",
                           .variables = Variables,
                           .binds_master_port = true,
                           .wants_layout = true,
                           .wants_worker_ports = true,
                           .needs_ipv4 = true,
                           .counts_gpus = true};

}  // namespace muster
