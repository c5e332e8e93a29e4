#ifndef LAUNCHER_CORE_AGENT_LIBRARY_RELAY_H_
#define LAUNCHER_CORE_AGENT_LIBRARY_RELAY_H_

#include <cstdint>
#include <functional>

#include "absl/time/time.h"
#include "launcher/core/alarm.h"
#include "launcher/core/kv/key_relay.h"
#include "launcher/core/meeting/meeting_relay.h"
#include "proto/control.pb.h"
#include "proto/worker.pb.h"

namespace muster {

// Takes the worker library's meetings and store calls to the master, for one
// node in one generation.
class LibraryRelay {
 public:
  using Send = std::function<void(proto::AgentMessage)>;

  LibraryRelay(const proto::Start& start, uint32_t workers, Send send,
               MeetingRelay::Reply reply);

  static bool Handles(const proto::WorkerRequest& request) {
    return request.has_meet() || request.has_store() || request.has_cancel();
  }
  void OnRequest(const KeyRelay::Client& client,
                 const proto::WorkerRequest& request, absl::Time now);
  void OnReply(const proto::LibraryReply& reply);
  // What was sent may have been lost with the stream to the master.
  void Resend();
  void Tick(absl::Time now, Alarm& alarm);

  MeetingRelay& meetings() { return meetings_; }
  KeyRelay& store() { return store_; }

 private:
  void Forward(proto::LibraryRequest request) const;

  const uint64_t round_;
  Send send_;
  MeetingRelay::Reply reply_;
  MeetingRelay meetings_;
  KeyRelay store_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_AGENT_LIBRARY_RELAY_H_
