#ifndef WORKER_COLLECTIVES_GROUP_H_
#define WORKER_COLLECTIVES_GROUP_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/collectives/background_check.h"
#include "worker/collectives/operation.h"
#include "worker/core/job.h"
#include "worker/core/work_queue.h"

namespace muster::worker {

// A group's members and its back ends, each of which connects at its first use.
//
// An error that leaves the ranks out of step disconnects that back end, and its
// later calls repeat the error. Calls on host memory run on queue(), and so do
// sends and receives. Collectives on GPU memory run on Groups::gpu_queue().
class Group {
 public:
  // When the ranks check that they make the same call. By default, a call on
  // the host is checked before it runs and one on the GPU in the background,
  // and a bad argument fails only the rank that passed it. kFirst always checks
  // before the call, and a bad argument then fails every rank.
  enum class Checking { kDefault, kFirst };

  Group(Job& job, GroupMembers members)
      : job_(job), members_(std::move(members)) {}

  const GroupMembers& members() const { return members_; }
  WorkQueue& queue() { return queue_; }
  // Where Compare runs, so that host and GPU calls are compared in one order.
  WorkQueue& check_queue() { return check_queue_; }

  absl::Status Run(const Operation& operation, muster_memory memory,
                   Checking checking, Call call);

  // Compares all ranks' call signatures through the master, in the meeting that
  // `meeting` names.
  absl::Status Compare(const CallSignature& signature,
                       const std::string& meeting, const Call& call);

  absl::Status Barrier(const Call& call);

  // The members of this rank's new group; nullopt for a negative color.
  absl::StatusOr<std::optional<GroupMembers>> Split(int color, int key,
                                                    const Call& call);

  // Notes that this rank may have missed a barrier or a split. Its later ones
  // would then pair up with the others' earlier ones, so they fail with `cause`
  // instead.
  void MissMeeting(const absl::Status& cause);

  // Disconnects that back end, so that its later calls fail. Returns `cause`.
  absl::Status Break(muster_memory memory, absl::Status cause);

  // As Backend::Close. Destruction alone waits for no other rank.
  std::shared_ptr<Work> Close(muster_memory memory, const Call& call);
  // Call it after closing the GPU back end. The result may be null, and must
  // not outlive the job.
  std::unique_ptr<BackgroundCheck> TakeBackgroundCheck();

 private:
  struct Link {
    std::shared_ptr<Backend> backend;
    absl::Status broken;
  };

  Link& LinkFor(muster_memory memory) {
    return memory == MUSTER_GPU ? gpu_ : host_;
  }
  absl::StatusOr<std::vector<std::string>> MeetInTurn(const Meeting& meeting,
                                                      const Call& call);
  // Checks that all ranks make this call. Returns true if the operation was
  // piggybacked on the check, and so is done.
  absl::StatusOr<bool> Agree(Context& context, const Operation& operation,
                             muster_memory memory);
  void CheckInBackground(const CallSignature& signature, Checking checking);

  Job& job_;
  const GroupMembers members_;
  Link host_;
  Link gpu_;
  std::unique_ptr<BackgroundCheck> background_;
  absl::Status missed_;
  uint64_t splits_ = 0;
  WorkQueue queue_;
  WorkQueue check_queue_;
};

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_GROUP_H_
