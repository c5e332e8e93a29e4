// The master's side of the worker library's meetings, for one generation. Every
// request may be repeated. It has no clock: agents keep the deadlines.
#ifndef LAUNCHER_CORE_MEETING_MEETING_SERVICE_H_
#define LAUNCHER_CORE_MEETING_MEETING_SERVICE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "common/rank_set.h"
#include "launcher/core/kv/job_storage.h"
#include "launcher/core/meeting/meeting_id.h"
#include "launcher/core/meeting/rank_layout.h"
#include "proto/control.pb.h"

namespace muster {

class MeetingService {
 public:
  using Reply = std::function<void(const std::set<uint64_t>& nodes,
                                   const proto::MeetingResult&)>;

  // `layout` must outlive the service. `storage` may be null.
  MeetingService(const RankLayout& layout, JobStorage* storage, Reply reply)
      : layout_(layout), storage_(storage), reply_(std::move(reply)) {}

  void OnArrival(const RankLayout::Node& from,
                 const proto::LibraryRequest::Arrival& arrival);
  // These ranks have finished their work, and will reach no meeting.
  void OnRanksGone(std::vector<uint32_t> ranks);
  // Restores a result that a standing master saved. False if it is malformed.
  bool Restore(const Record& record);

 private:
  struct Meeting {
    bool Awaits(uint32_t rank) const {
      return members.Contains(rank) && !attendees.contains(rank);
    }

    std::map<uint32_t, proto::LibraryRequest::Attendee> attendees;
    std::set<uint64_t> nodes;
    RankSet members;
  };

  void FailIfDeserted(const MeetingId& key);
  absl::Status Check(const Meeting& meeting) const;
  void Finish(MeetingId key, const absl::Status& status);

  const RankLayout& layout_;
  JobStorage* const storage_;
  Reply reply_;

  std::map<MeetingId, Meeting> open_;
  // For a node that is late or asks again.
  std::map<MeetingId, proto::MeetingResult> results_;
  std::set<uint32_t> gone_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_MEETING_MEETING_SERVICE_H_
