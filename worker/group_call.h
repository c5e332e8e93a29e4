#ifndef WORKER_GROUP_CALL_H_
#define WORKER_GROUP_CALL_H_

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/statusor.h"
#include "worker/call_log.h"
#include "worker/calls.h"
#include "worker/collectives/group.h"

namespace muster::worker {

// Puts one call on a group in the right queue. Under MUSTER_CHECK, the ranks'
// call signatures are compared through the master first.
class GroupCall {
 public:
  GroupCall(std::shared_ptr<Membership> membership,
            std::shared_ptr<Group> group, const CallOptions& options)
      : membership_(std::move(membership)),
        group_(std::move(group)),
        options_(options) {}

  // Fails if this rank is not a member of the group.
  static absl::StatusOr<GroupCall> On(muster_group handle,
                                      const CallOptions& options);

  // A send or a receive. `pair` has the source first.
  static GroupCall OnPair(std::shared_ptr<Membership> membership,
                          std::shared_ptr<Group> pair,
                          const CallOptions& options);

  const GroupMembers& members() const { return group_->members(); }

  // Says that all members must pass a buffer of this size and type. Call it
  // before Run, and only once the buffer has been checked.
  void NoteEqualBuffer(const muster_buffer& buffer) { equal_buffer_ = buffer; }

  // If the ranks compare their calls first, an error in `plan` fails them all.
  absl::Status Run(absl::StatusOr<Operation> plan, muster_memory memory,
                   Group::Checking checking);

  // For a barrier or a split, which need no back end.
  absl::Status RunOnHost(
      const CallSignature& signature,
      std::function<absl::Status(Group&, Groups&, const Call&)> run);

 private:
  absl::Status RunOnGpu(Operation planned, Group::Checking checking,
                        StreamOrderer after_caller);
  Task TaskFor(muster_memory memory,
               std::function<absl::Status(const Call&)> run) const;
  std::shared_ptr<Work> WorkFor(const CallSignature& signature,
                                CallLog::Order order, Task task);
  // Keeps the call in the log for as long as the task exists.
  void Log(CallLog::Order order, Task& task);
  absl::Status Submit(WorkQueue& queue, std::shared_ptr<Work> work,
                      std::unique_lock<std::mutex> held = {});

  // Declared first, since the group must be destroyed before its job.
  std::shared_ptr<Membership> membership_;
  std::shared_ptr<Group> group_;
  const CallOptions& options_;
  bool is_transfer_ = false;
  std::optional<muster_buffer> equal_buffer_;
  std::weak_ptr<CallLog::Entry> logged_transfer_;
};

}  // namespace muster::worker

#endif  // WORKER_GROUP_CALL_H_
