#ifndef LAUNCHER_NODE_GATEWAY_H_
#define LAUNCHER_NODE_GATEWAY_H_

#include <compare>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "launcher/event/loop.h"
#include "proto/control.pb.h"
#include "proto/worker.pb.h"

namespace muster {

// Takes the worker library's meetings and keys to the master, for one node in
// one generation. The node's arrivals at a meeting go as one message, and so do
// its reads of one key.
class Gateway {
 public:
  using Send = std::function<void(const proto::ExchangeRequest&)>;
  using Reply = std::function<void(uint32_t, const proto::WorkerReply&)>;

  // `reply` takes a local rank.
  Gateway(Loop& loop, proto::Start start, uint32_t workers, Send send,
          Reply reply);

  // For a request that IsForGateway.
  void OnRequest(uint32_t local_rank, const proto::WorkerRequest& request);
  void OnReply(const proto::ExchangeReply& reply);
  void OnWorkerGone(uint32_t local_rank);
  // What was sent may have been lost with the stream to the master.
  void Resend();

 private:
  // A meeting, or a key alone.
  struct Topic {
    std::string name;
    uint64_t group = 0;
    uint64_t number = 0;

    auto operator<=>(const Topic&) const = default;
  };

  struct Call {
    uint32_t local_rank = 0;
    proto::ExchangeReply::Kind kind = proto::ExchangeReply::MEETING;
    Topic topic;
    proto::WorkerRequest request;
    absl::Time deadline;
    bool timed_out = false;  // and the master has been asked who is absent
  };

  void SendArrivals(const Topic& meeting);
  void SendKeyRequest(const Call& call);
  void SendGone();
  void SendStragglers();
  void OnDeadline();
  void Answer(const Call& call, const absl::Status& status,
              const proto::ExchangeReply& answer);
  uint32_t LocalMembers(const proto::WorkerRequest::Meet& meet) const;
  size_t CountCalls(proto::ExchangeReply::Kind kind, const Topic& topic) const;

  const proto::Start start_;
  const uint32_t workers_;
  Send send_;
  Reply reply_;

  std::list<Call> calls_;
  // By local rank, and the topic without its number.
  std::map<std::pair<uint32_t, Topic>, uint64_t> meetings_attended_;
  std::set<uint32_t> gone_;
  Timer deadline_timer_;
  // The master can name absent ranks only if it knows who is present.
  Timer straggler_timer_;
};

inline bool IsForGateway(const proto::WorkerRequest& request) {
  return request.has_meet() || request.has_put() || request.has_get() ||
         request.has_cancel();
}

absl::Status UnknownRequest();
absl::Status JobFailed(const std::string& reason);

proto::WorkerReply ErrorReply(uint64_t id, const absl::Status& status);

// Refuses a library that speaks another protocol.
absl::Status CheckVersion(const proto::WorkerRequest::Attach& attach);

// The local rank and size count the workers of this node.
proto::WorkerReply PlacementReply(uint64_t id, const proto::Start& start,
                                  uint32_t local_rank, uint32_t workers);

}  // namespace muster

#endif  // LAUNCHER_NODE_GATEWAY_H_
