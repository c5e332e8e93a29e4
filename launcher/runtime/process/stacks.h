// Workers' stacks, through py-spy, eu-stack or gdb, whichever works first.
#ifndef LAUNCHER_RUNTIME_PROCESS_STACKS_H_
#define LAUNCHER_RUNTIME_PROCESS_STACKS_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "common/environment.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/process/keeper_client.h"
#include "proto/control.pb.h"

namespace muster {

// Calls back once, within 20 seconds, with the ranks grouped by equal stacks.
// No tool is run for a rank whose stack is `known`.
void CollectStacks(
    Loop& loop, KeeperClient& keeper, const Environment& environment,
    const std::map<uint32_t, pid_t>& pids_by_rank,
    std::map<uint32_t, std::string> known,
    std::function<void(std::vector<proto::NodeStatus::Stack>)> done);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_PROCESS_STACKS_H_
