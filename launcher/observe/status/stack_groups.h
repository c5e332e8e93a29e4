#ifndef LAUNCHER_OBSERVE_STATUS_STACK_GROUPS_H_
#define LAUNCHER_OBSERVE_STATUS_STACK_GROUPS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "launcher/observe/status/screen.h"
#include "proto/steering.pb.h"

namespace muster::remote_control {

struct StackGroup {
  std::string text;
  std::vector<uint32_t> ranks;  // ascending
  std::vector<std::string> hosts;
};

// Joins the equal stacks of all nodes, rarest first. `answers` are by node id.
std::vector<StackGroup> GroupStacks(
    const proto::JobView& job,
    const std::map<uint64_t, proto::SteeringReply::Stacks>& answers);

Lines StacksScreen(const std::vector<StackGroup>& groups, const Screen& screen);

}  // namespace muster::remote_control

#endif  // LAUNCHER_OBSERVE_STATUS_STACK_GROUPS_H_
