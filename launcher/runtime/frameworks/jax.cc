// JAX, for a bare jax.distributed.initialize(). Rank 0 is its coordinator.
#include "absl/strings/str_cat.h"
#include "launcher/runtime/frameworks/framework.h"

namespace muster {
namespace {

Environment Variables(const WorkerPlace& place) {
  using absl::StrCat;
  Environment variables = {
      {"JAX_COORDINATOR_ADDRESS", place.MasterEndpoint()},
      // JAX has no variables of its own for rank and size, and takes them from
      // the first launcher that it detects, so we pose as Open MPI. Given a
      // coordinator's address, it never parses the URI.
      {"OMPI_MCA_orte_hnp_uri", ""},
      {"OMPI_COMM_WORLD_SIZE", StrCat(place.start.world_size())},
      {"OMPI_COMM_WORLD_RANK", StrCat(place.rank())},
      {"OMPI_COMM_WORLD_LOCAL_RANK", StrCat(place.local_rank)},
      // Scripts that were written for Kubeflow pass these on.
      {"JAX_NUM_PROCESSES", StrCat(place.start.world_size())},
      {"JAX_PROCESS_ID", StrCat(place.rank())},
  };
  if (place.gpus > 0 && !place.inherited.contains("JAX_LOCAL_DEVICE_IDS")) {
    variables["JAX_LOCAL_DEVICE_IDS"] = place.DeviceList();
  }
  if (place.master_addr == "127.0.0.1") {
    variables["JAX_COORDINATOR_BIND_ADDRESS"] = place.MasterEndpoint();
  }
  variables.merge(BypassGrpcProxy(place));
  return variables;
}

// An inherited JAX_COORDINATOR_* variable would name another port.
constexpr const char* kHidden[] = {"JAX_COORDINATOR_"};

}  // namespace

const Framework kJax = {.name = "jax",
                        .variables = Variables,
                        .hidden_prefixes = kHidden,
                        .binds_master_port = true,
                        .counts_gpus = true};

}  // namespace muster
