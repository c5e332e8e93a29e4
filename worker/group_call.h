#ifndef WORKER_GROUP_CALL_H_
#define WORKER_GROUP_CALL_H_

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "worker/calls.h"
#include "worker/collectives/group.h"

namespace muster::worker {

// Takes one call on a group to its lane. Under MUSTER_CHECK, the ranks' claims
// are compared through the master first.
class GroupCall {
 public:
  GroupCall(std::shared_ptr<Membership> membership,
            std::shared_ptr<Group> group, const CallOptions& options)
      : membership_(std::move(membership)),
        group_(std::move(group)),
        options_(options) {}

  // Refuses a rank that is no member.
  static absl::StatusOr<GroupCall> On(muster_group handle,
                                      const CallOptions& options);

  // A send or a receive. `pair` has the source first.
  static GroupCall OnPair(std::shared_ptr<Membership> membership,
                          std::shared_ptr<Group> pair,
                          const CallOptions& options);

  const Team& team() const { return group_->team(); }

  // If the ranks check their claims, a bad plan fails them all.
  absl::Status Run(absl::StatusOr<Operation> plan, muster_memory memory,
                   Group::Checking checking);

  // For what needs no back end.
  absl::Status RunOnHost(
      const Claim& claim,
      std::function<absl::Status(Group&, Groups&, const Call&)> run);

 private:
  absl::Status RunOnGpu(Operation planned, Group::Checking checking,
                        StreamOrderer after_caller);
  Task TaskFor(muster_memory memory,
               std::function<absl::Status(const Call&)> run) const;
  std::shared_ptr<Work> WorkFor(const Claim& claim, Task task);

  // First, as the group must go before its job may.
  std::shared_ptr<Membership> membership_;
  std::shared_ptr<Group> group_;
  const CallOptions& options_;
  bool is_transfer_ = false;
};

}  // namespace muster::worker

#endif  // WORKER_GROUP_CALL_H_
