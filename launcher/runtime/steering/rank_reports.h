// This node's rows of `muster status`.
#ifndef LAUNCHER_RUNTIME_STEERING_RANK_REPORTS_H_
#define LAUNCHER_RUNTIME_STEERING_RANK_REPORTS_H_

#include <functional>
#include <string>
#include <vector>

#include "common/environment.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/steering/watched_workers.h"
#include "proto/steering.pb.h"

namespace muster {

// Calls back once. What may block is read on another thread. If each worker
// sees only one GPU, `virtual_gpus` has their names, by a worker's device.
void ReportRanks(Loop& loop, const WatchedWorkers& workers,
                 const Environment& environment,
                 const std::vector<std::string>& virtual_gpus,
                 std::function<void(proto::SteeringReply::Ranks)> done);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_STEERING_RANK_REPORTS_H_
