#ifndef LAUNCHER_CORE_MASTER_LIBRARY_SERVICE_H_
#define LAUNCHER_CORE_MASTER_LIBRARY_SERVICE_H_

#include <deque>
#include <utility>

#include "launcher/core/kv/key_service.h"
#include "launcher/core/master/generation.h"
#include "launcher/core/master/job_state.h"
#include "launcher/core/meeting/meeting_service.h"
#include "launcher/core/meeting/rank_layout.h"
#include "launcher/core/snapshot/loop_service.h"
#include "proto/control.pb.h"

namespace muster {

// Answers the worker library's meetings, store calls and loops, for one
// generation.
class LibraryService {
 public:
  // `job` must outlive the service.
  LibraryService(JobState& job, const Generation& generation);

  void OnRequest(const Generation::Member& from,
                 const proto::LibraryRequest& request, absl::Time now);
  void OnLost(const Generation::Member& member) {
    loops_.OnNodeGone(member.start.node_rank(), /*succeeded=*/false);
  }
  // Call when the member's status has changed.
  void OnProgress(const Generation::Member& member);
  // Sends the store's answers, unless a write has yet to reach its copies.
  void SendHeldAnswers();
  // Restores a call or a meeting that a standing master saved. False if the
  // record is neither.
  bool Restore(const Record& record);

 private:
  void OnRanksGone(const std::vector<uint32_t>& ranks);
  proto::MasterMessage NewReply() const;

  JobState& job_;
  const uint64_t round_;
  const bool copies_keys_;  // pointless if no other master can follow
  const RankLayout layout_;
  MeetingService meetings_;
  KeyService store_;
  LoopService loops_;
  std::deque<std::pair<NodeId, proto::MasterMessage>> held_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_MASTER_LIBRARY_SERVICE_H_
