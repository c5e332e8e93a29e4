// What a framework needs of its launcher, on top of torchrun's variables.
#ifndef LAUNCHER_RUNTIME_FRAMEWORKS_FRAMEWORK_H_
#define LAUNCHER_RUNTIME_FRAMEWORKS_FRAMEWORK_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/environment.h"
#include "proto/control.pb.h"

namespace muster {

// One worker's place in a generation.
struct WorkerPlace {
  uint32_t rank() const { return start.first_rank() + local_rank; }
  // MASTER_ADDR:MASTER_PORT
  std::string MasterEndpoint() const;
  // Every worker's "address:port", by rank. Needs `wants_worker_ports`.
  std::vector<std::string> WorkerEndpoints() const;
  // The GPUs that it should use, as "0,1": all, if it is alone on its node.
  std::string DeviceList() const;

  const proto::Start& start;
  const Environment& inherited;
  std::string master_addr;
  uint32_t local_rank = 0;
  uint32_t workers = 0;  // on its node
  uint32_t device = 0;   // its index among the GPUs that it can see
  uint32_t gpus = 0;     // how many those are; needs `counts_gpus`
};

struct Framework {
  const char* name;
  Environment (*variables)(const WorkerPlace& place) = nullptr;
  // Inherited variables with these prefixes would mislead the framework, and
  // are removed.
  std::span<const char* const> hidden_prefixes;

  bool binds_master_port = false;   // so the agent can serve no store there
  bool wants_layout = false;        // see Start in control.proto
  bool wants_worker_ports = false;  // in the layout
  bool needs_ipv4 = false;
  bool needs_equal_nodes = false;
  bool counts_gpus = false;
  bool takes_every_gpu = false;  // so each worker must see only its own
  bool takes_local_rank_argument = false;
  bool speaks_pmi = false;
};

// Each is defined in the file of its name.
extern const Framework kTorch;
extern const Framework kPaddle;
extern const Framework kJax;
extern const Framework kTensorFlow;
extern const Framework kDeepSpeed;
extern const Framework kMpi;

// The default comes first.
std::vector<std::string> FrameworkNames();

// torch, if the rules name none.
const Framework& FrameworkOf(const proto::JobRules& rules);

// Whether the framework can run on these nodes. Call it before `variables`.
absl::Status CheckLayout(const Framework& framework, const proto::Start& start);

// If gRPC would use a proxy, the variable that makes it reach the job's nodes
// directly. Other traffic keeps its proxy.
Environment BypassGrpcProxy(const WorkerPlace& place);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_FRAMEWORKS_FRAMEWORK_H_
