// The keeper: a small child of the agent that starts the workers, enforces the
// lease, and ends all its descendants when the agent goes away.
#ifndef LAUNCHER_RUNTIME_PROCESS_KEEPER_H_
#define LAUNCHER_RUNTIME_PROCESS_KEEPER_H_

#include <functional>
#include <set>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/process/process_table.h"
#include "proto/keeper.pb.h"

namespace muster {

struct KeeperProcess {
  pid_t pid = 0;
  UniqueFd socket;  // speaks proto/keeper.proto
  // Children from before, as when a shell has exec'd us. Not part of the job.
  std::set<ProcessId> ignored;
};

// Delivers the notice, and then calls its last argument.
using NoticeSender = void (*)(Loop&, const proto::KeeperRequest::DeathNotice&,
                              const std::function<void()>&);

// Call before there is a thread or a loop, and before limits are changed.
absl::StatusOr<KeeperProcess> ForkKeeper(NoticeSender send_notice);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_PROCESS_KEEPER_H_
