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
#include "worker/core/lane.h"

namespace muster::worker {

// A team with its back ends, each of which connects at its first use.
//
// An error that leaves the ranks out of step disconnects that back end, which
// then repeats it. What concerns host memory runs on lane(), and so do a pair's
// transfers. Collectives on GPU memory run on the process's one lane for those.
class Group {
 public:
  // By default, calls on the host are compared first and those on the GPU in
  // the background, and a rank keeps its bad arguments to itself.
  enum class Checking { kDefault, kFirst };

  Group(Job& job, Team team) : job_(job), team_(std::move(team)) {}

  const Team& team() const { return team_; }
  Lane& lane() { return lane_; }
  // For Compare, so that it keeps the order of the calls on both memories.
  Lane& check_lane() { return check_lane_; }

  absl::Status Run(const Operation& operation, muster_memory memory,
                   Checking checking, Call call);

  // Compares all ranks' claims through the master, in a meeting of that name.
  absl::Status Compare(const Claim& claim, const std::string& meeting,
                       const Call& call);

  absl::Status Barrier(const Call& call);

  // This rank's new team, if its color is not negative.
  absl::StatusOr<std::optional<Team>> Split(int color, int key,
                                            const Call& call);

  // This rank may not have come to a barrier or a split. Its later ones would
  // then meet the others' earlier ones, so they repeat the error instead.
  void MissMeeting(const absl::Status& cause);

  // Returns `cause`.
  absl::Status Break(muster_memory memory, absl::Status cause);

  // As Backend::Close. Destruction alone waits for no other rank.
  std::shared_ptr<Work> Close(muster_memory memory, const Call& call);
  // After Close on the GPU. It may be null, and must not outlive the job.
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
  // Returns whether that has also done the operation.
  absl::StatusOr<bool> Agree(Context& context, const Operation& operation,
                             muster_memory memory);
  void CheckInBackground(const Claim& claim, Checking checking);

  Job& job_;
  const Team team_;
  Link host_;
  Link gpu_;
  std::unique_ptr<BackgroundCheck> background_;
  absl::Status missed_;
  uint64_t splits_ = 0;
  Lane lane_;
  Lane check_lane_;
};

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_GROUP_H_
