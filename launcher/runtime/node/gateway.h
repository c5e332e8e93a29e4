#ifndef LAUNCHER_RUNTIME_NODE_GATEWAY_H_
#define LAUNCHER_RUNTIME_NODE_GATEWAY_H_

#include <compare>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "launcher/base/event/loop.h"
#include "launcher/core/kv/key_relay.h"
#include "proto/control.pb.h"
#include "proto/worker.pb.h"

namespace muster {

// Takes the worker library's meetings and store calls to the master, for one
// node in one generation. The node's arrivals at a meeting go as one message.
class Gateway {
 public:
  using Send = std::function<void(const proto::ExchangeRequest&)>;
  using Reply =
      std::function<void(uint64_t session, const proto::WorkerReply&)>;

  Gateway(Loop& loop, proto::Start start, uint32_t workers, Send send,
          Reply reply);

  // For a request that IsForGateway.
  void OnRequest(const KeyRelay::Client& client,
                 const proto::WorkerRequest& request);
  // For a meeting of one who has no session: the answer goes to `reply`.
  void OnMeet(const KeyRelay::Client& client,
              const proto::WorkerRequest& request, Reply reply);
  // Ends the time of the meetings of this name at which `rank` waits, for all
  // ranks, as if the calls' timeout had been `waited`.
  void Expire(uint32_t rank, const std::string& name, absl::Duration waited);
  // Frees the locks that it holds.
  void OnSessionClosed(uint64_t session) { store_.OnSessionClosed(session); }
  void OnReply(const proto::ExchangeReply& reply);
  void OnWorkerGone(uint32_t local_rank);
  // What was sent may have been lost with the stream to the master.
  void Resend();
  // See KeyRelay::FailWaits.
  void FailWaits(const absl::Status& failure) { store_.FailWaits(failure); }

 private:
  struct Topic {
    std::string name;
    uint64_t group = 0;
    uint64_t number = 0;

    auto operator<=>(const Topic&) const = default;
  };

  struct Call {
    KeyRelay::Client client;
    Topic topic;
    proto::WorkerRequest request;
    Reply reply;
    absl::Time deadline;
    bool timed_out = false;  // and the master has been asked who is absent
  };

  void SendArrivals(const Topic& meeting);

  void SendGone();
  void SendStragglers();
  void OnDeadline();
  uint32_t LocalMembers(const proto::WorkerRequest::Meet& meet) const;

  const proto::Start start_;
  const uint32_t workers_;
  Send send_;
  Reply reply_;

  std::list<Call> calls_;
  // By rank, and the topic without its number.
  std::map<std::pair<uint32_t, Topic>, uint64_t> meetings_attended_;
  std::set<uint32_t> gone_;
  Timer deadline_timer_;
  // The master can name absent ranks only if it knows who is present.
  Timer straggler_timer_;

  KeyRelay store_;
  Timer store_timer_;
};

inline bool IsForGateway(const proto::WorkerRequest& request) {
  return request.has_meet() || request.has_store() || request.has_cancel();
}

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_GATEWAY_H_
