// The command, variables and CPUs that the keeper starts a worker with.
#ifndef LAUNCHER_RUNTIME_NODE_SPAWN_REQUESTS_H_
#define LAUNCHER_RUNTIME_NODE_SPAWN_REQUESTS_H_

#include <cstdint>
#include <string>

#include "common/environment.h"
#include "launcher/runtime/node/options.h"
#include "launcher/runtime/output/log_folders.h"
#include "proto/control.pb.h"
#include "proto/keeper.pb.h"

namespace muster {

struct WorkerSlot {
  const proto::Start& start;
  uint32_t local_rank = 0;
  const std::string& master_addr;
  const WorkerFiles& files;
  Environment variables;  // that the node's services add
};

proto::KeeperRequest::Spawn WorkerSpawnRequest(const NodeOptions& options,
                                               const WorkerSlot& slot);

// For --preload.
proto::KeeperRequest::Template TemplateRequest(const NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_SPAWN_REQUESTS_H_
