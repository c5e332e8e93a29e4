// The agent's side of meetings, for one generation: takes its workers' arrivals
// to the master, as one message where it can, and keeps their deadlines.
#ifndef LAUNCHER_CORE_MEETING_MEETING_RELAY_H_
#define LAUNCHER_CORE_MEETING_MEETING_RELAY_H_

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "launcher/core/alarm.h"
#include "launcher/core/kv/key_relay.h"
#include "launcher/core/meeting/meeting_id.h"
#include "proto/control.pb.h"
#include "proto/worker.pb.h"

namespace muster {

class MeetingRelay {
 public:
  // Neither may call back into the relay.
  using Send = std::function<void(proto::LibraryRequest)>;
  using Reply =
      std::function<void(uint64_t session, const proto::WorkerReply&)>;

  MeetingRelay(const proto::Start& start, uint32_t workers, Send send)
      : world_size_(start.world_size()),
        first_rank_(start.first_rank()),
        workers_(workers),
        send_(std::move(send)) {}

  void OnMeet(const KeyRelay::Client& client,
              const proto::WorkerRequest& request, Reply reply, absl::Time now);
  void OnCancel(uint64_t session, uint64_t request_id);
  // Times out, for all ranks, the meetings of this name at which `rank` waits,
  // as if the calls' timeout had been `waited`.
  void Expire(uint32_t rank, const std::string& name, absl::Duration waited);
  // The worker has finished its work.
  void OnWorkerGone(uint32_t local_rank, absl::Time now);
  void OnResult(const proto::MeetingResult& result);

  // Tells the master again who is waiting and who has gone.
  void Resend();
  void Tick(absl::Time now, Alarm& alarm);

 private:
  struct Call {
    KeyRelay::Client client;
    MeetingId meeting;
    proto::WorkerRequest request;
    Reply reply;
    absl::Time deadline;
    bool timed_out = false;  // and the master has been asked who is absent
  };

  void SendArrivals(const MeetingId& meeting);
  uint32_t LocalMembers(const proto::WorkerRequest::Meet& meet) const;

  const uint32_t world_size_;
  const uint32_t first_rank_;
  const uint32_t workers_;
  Send send_;

  std::list<Call> calls_;
  // By rank, and the meeting without its number.
  std::map<std::pair<uint32_t, MeetingId>, uint64_t> meetings_attended_;
  std::set<uint32_t> gone_;
  // Arrivals wait for the node's other ranks only until then, since the master
  // can name absent ranks only if it knows who is present.
  absl::Time resend_at_ = absl::InfiniteFuture();
};

}  // namespace muster

#endif  // LAUNCHER_CORE_MEETING_MEETING_RELAY_H_
