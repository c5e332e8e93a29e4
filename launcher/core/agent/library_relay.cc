#include "launcher/core/agent/library_relay.h"

#include <utility>

#include "launcher/core/library_replies.h"

namespace muster {
namespace {

constexpr size_t kCacheBytes = size_t{2} << 30;

}  // namespace

LibraryRelay::LibraryRelay(const proto::Start& start, uint32_t workers,
                           Send send, MeetingRelay::Reply reply)
    : round_(start.round()),
      send_(std::move(send)),
      reply_(std::move(reply)),
      meetings_(start, workers,
                [this](proto::LibraryRequest request) {
                  Forward(std::move(request));
                }),
      // A lone node's master is in the same process, so a cache saves nothing.
      store_(
          start.nodes() > 1 ? kCacheBytes : 0,
          [this](const proto::StoreToMaster& message) {
            proto::LibraryRequest request;
            *request.mutable_store() = message;
            Forward(std::move(request));
          },
          [this](uint64_t session, uint64_t id,
                 absl::StatusOr<proto::StoreReply> answer) {
            proto::WorkerReply result = ErrorReply(id, answer.status());
            if (answer.ok()) *result.mutable_store() = *std::move(answer);
            reply_(session, result);
          }) {}

void LibraryRelay::OnRequest(const KeyRelay::Client& client,
                             const proto::WorkerRequest& request,
                             absl::Time now) {
  if (request.has_cancel()) {
    meetings_.OnCancel(client.session, request.cancel());
    store_.OnCancel(client.session, request.cancel());
  } else if (request.has_store()) {
    store_.OnRequest(client, request.id(), request.store(),
                     absl::Milliseconds(request.timeout_ms()), now);
  } else {
    meetings_.OnMeet(client, request, reply_, now);
  }
}

void LibraryRelay::OnReply(const proto::LibraryReply& reply) {
  if (reply.round() != round_) return;
  if (reply.has_store()) store_.OnMessage(reply.store());
  if (reply.has_meeting()) meetings_.OnResult(reply.meeting());
}

void LibraryRelay::Resend() {
  meetings_.Resend();
  store_.Resend();
}

void LibraryRelay::Tick(absl::Time now, Alarm& alarm) {
  meetings_.Tick(now, alarm);
  if (store_.next_tick() <= now) store_.Tick(now);
  alarm.Set(store_.next_tick());
}

void LibraryRelay::Forward(proto::LibraryRequest request) const {
  request.set_round(round_);
  proto::AgentMessage message;
  *message.mutable_library() = std::move(request);
  send_(std::move(message));
}

}  // namespace muster
