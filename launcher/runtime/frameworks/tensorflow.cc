// TensorFlow, for MultiWorkerMirroredStrategy. Every worker serves gRPC.
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "launcher/runtime/frameworks/framework.h"

namespace muster {
namespace {

Environment Variables(const WorkerPlace& place) {
  Environment variables = BypassGrpcProxy(place);
  variables["TF_CONFIG"] = absl::StrFormat(
      R"({"cluster":{"worker":["%s"]},"task":{"type":"worker","index":%d}})",
      absl::StrJoin(place.WorkerEndpoints(), R"(",")"), place.rank());
  return variables;
}

}  // namespace

const Framework kTensorFlow = {.name = "tensorflow",
                               .variables = Variables,
                               .wants_layout = true,
                               .wants_worker_ports = true,
                               .counts_gpus = true,
                               .takes_every_gpu = true};

}  // namespace muster
