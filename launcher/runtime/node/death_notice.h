// How a keeper tells the master that its agent has died and the workers are
// gone, which spares the job the wait for their lease.
#ifndef LAUNCHER_RUNTIME_NODE_DEATH_NOTICE_H_
#define LAUNCHER_RUNTIME_NODE_DEATH_NOTICE_H_

#include <functional>
#include <optional>

#include "launcher/base/event/loop.h"
#include "launcher/runtime/security/identity.h"
#include "proto/control.pb.h"
#include "proto/keeper.pb.h"

namespace muster {

// In the agent.
proto::KeeperRequest::DeathNotice PackDeathNotice(
    const proto::Address& master, const proto::AgentMessage& message,
    const std::optional<Identity>& identity);

// In the keeper. Within a few seconds it calls `done`,
// which must end the process. If the notice is lost, the lease still runs out.
void SendDeathNotice(Loop& loop,
                     const proto::KeeperRequest::DeathNotice& notice,
                     const std::function<void()>& done);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_DEATH_NOTICE_H_
