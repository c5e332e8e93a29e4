#ifndef LAUNCHER_RUNTIME_SETUP_RENDEZVOUS_H_
#define LAUNCHER_RUNTIME_SETUP_RENDEZVOUS_H_

#include "absl/status/status.h"
#include "launcher/config/launch_plan.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// Decides the job's size and id, its endpoint, whether this node hosts the
// master there, and this node's rank.
absl::Status SetRendezvous(const LaunchPlan& plan, NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SETUP_RENDEZVOUS_H_
