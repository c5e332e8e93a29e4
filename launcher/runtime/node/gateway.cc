#include "launcher/runtime/node/gateway.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "common/rank_set.h"
#include "launcher/base/event/logging.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/node/library_replies.h"

namespace muster {
namespace {

using proto::ExchangeReply;
using proto::ExchangeRequest;
using proto::WorkerReply;

constexpr absl::Duration kStragglerDelay = absl::Milliseconds(50);
constexpr absl::Duration kTimeToNameAbsentees = absl::Milliseconds(900);
constexpr size_t kCacheBytes = size_t{2} << 30;

}  // namespace

Gateway::Gateway(Loop& loop, proto::Start start, uint32_t workers, Send send,
                 Reply reply)
    : start_(std::move(start)),
      workers_(workers),
      send_([this, send = std::move(send)](ExchangeRequest request) {
        request.set_round(start_.round());
        send(request);
      }),
      reply_(std::move(reply)),
      deadline_timer_(loop, [this] { OnDeadline(); }),
      straggler_timer_(loop, [this] { SendStragglers(); }),
      // A lone node is the master's own.
      store_(
          start_.nodes() > 1 ? kCacheBytes : 0,
          [this](const proto::StoreToMaster& message) {
            ExchangeRequest request;
            request.set_store(message.SerializeAsString());
            send_(request);
          },
          [this](uint64_t session, uint64_t id,
                 absl::StatusOr<proto::StoreReply> answer) {
            WorkerReply carrier = ErrorReply(id, answer.status());
            if (answer.ok()) *carrier.mutable_store() = *std::move(answer);
            reply_(session, carrier);
          }),
      store_timer_(loop, [this] {
        store_.Tick(MonotonicNow());
        store_timer_.StartAt(store_.next_tick());
      }) {}

void Gateway::OnRequest(const KeyRelay::Client& client,
                        const proto::WorkerRequest& request) {
  if (request.has_cancel()) {
    calls_.remove_if([&](const Call& call) {
      return call.client.session == client.session &&
             call.request.id() == request.cancel();
    });
    store_.OnCancel(client.session, request.cancel());
  } else if (request.has_store()) {
    store_.OnRequest(client, request.id(), request.store(),
                     absl::Milliseconds(request.timeout_ms()), MonotonicNow());
    store_timer_.StartAt(store_.next_tick());
  } else {
    OnMeet(client, request, reply_);
  }
}

void Gateway::OnMeet(const KeyRelay::Client& client,
                     const proto::WorkerRequest& request, Reply reply) {
  Topic topic{request.meet().name(), request.meet().group()};
  topic.number = ++meetings_attended_[{client.rank, topic}];
  VLOG(1) << "rank " << client.rank << " is at " << topic.name << " "
          << topic.number;
  calls_.push_back(
      {.client = client,
       .topic = topic,
       .request = request,
       .reply = std::move(reply),
       .deadline = MonotonicNow() + absl::Milliseconds(request.timeout_ms())});
  if (std::ranges::count(calls_, topic, &Call::topic) ==
      LocalMembers(request.meet())) {
    SendArrivals(topic);
  } else if (!straggler_timer_.active()) {
    straggler_timer_.Start(kStragglerDelay);
  }
  deadline_timer_.StartAt(
      std::ranges::min_element(calls_, {}, &Call::deadline)->deadline);
}

void Gateway::Expire(uint32_t rank, const std::string& name,
                     absl::Duration waited) {
  for (Call& call : calls_) {
    if (call.client.rank != rank || call.topic.name != name || call.timed_out) {
      continue;
    }
    call.request.set_timeout_ms(absl::ToInt64Milliseconds(waited));
    call.deadline = MonotonicNow();
    deadline_timer_.StartAt(call.deadline);
  }
}

void Gateway::OnReply(const ExchangeReply& reply) {
  if (reply.round() != start_.round()) return;
  if (reply.kind() == ExchangeReply::STORE) {
    proto::StoreToAgent message;
    if (message.ParseFromString(reply.value()))
      store_.OnMessage(std::move(message));
    return;
  }
  const Topic topic{reply.name(), reply.group(), reply.number()};
  const absl::Status status(static_cast<absl::StatusCode>(reply.error_code()),
                            reply.error());
  // One for all workers: it may hold hundreds of NCCL ids.
  WorkerReply answer = ErrorReply(0, status);
  *answer.mutable_values() = reply.values();
  calls_.remove_if([&](const Call& call) {
    if (call.topic != topic) return false;
    answer.set_id(call.request.id());
    call.reply(call.client.session, answer);
    return true;
  });
}

void Gateway::OnWorkerGone(uint32_t local_rank) {
  gone_.insert(start_.first_rank() + local_rank);
  if (!straggler_timer_.active()) straggler_timer_.Start(kStragglerDelay);
}

void Gateway::Resend() {
  SendStragglers();
  store_.Resend();
}

void Gateway::SendStragglers() {
  std::set<Topic> meetings;
  for (const Call& call : calls_) meetings.insert(call.topic);
  for (const Topic& meeting : meetings) SendArrivals(meeting);
  if (!gone_.empty()) SendGone();
}

void Gateway::SendArrivals(const Topic& meeting) {
  ExchangeRequest request;
  ExchangeRequest::Arrival& arrival = *request.mutable_arrival();
  arrival.set_name(meeting.name);
  arrival.set_group(meeting.group);
  arrival.set_number(meeting.number);
  for (const Call& call : calls_) {
    if (call.topic != meeting) continue;
    const proto::WorkerRequest::Meet& meet = call.request.meet();
    ExchangeRequest::Attendee& attendee = *arrival.add_attendees();
    attendee.set_rank(call.client.rank);
    attendee.set_nccl_version(meet.nccl_version());
    attendee.set_gpu(meet.gpu());
    attendee.set_problem(meet.problem());
    attendee.set_value(meet.value());
    *arrival.mutable_members() = meet.members();
    if (call.timed_out) {
      arrival.set_timed_out_after_ms(
          std::max<int64_t>(call.request.timeout_ms(), 1));
    }
  }
  send_(request);
}

void Gateway::SendGone() {
  ExchangeRequest request;
  request.mutable_gone()->mutable_ranks()->Add(gone_.begin(), gone_.end());
  send_(request);
}

void Gateway::OnDeadline() {
  const absl::Time now = MonotonicNow();
  absl::Time next = absl::InfiniteFuture();
  calls_.remove_if([&](Call& call) {
    if (now >= call.deadline && !std::exchange(call.timed_out, true)) {
      call.deadline = now + kTimeToNameAbsentees;
      SendArrivals(call.topic);
    }
    if (now < call.deadline) {
      next = std::min(next, call.deadline);
      return false;
    }
    const absl::Status late = absl::DeadlineExceededError(absl::StrFormat(
        "The master did not answer for '%s' within %s.", call.topic.name,
        Brief(absl::Milliseconds(call.request.timeout_ms()))));
    call.reply(call.client.session, ErrorReply(call.request.id(), late));
    return true;
  });
  deadline_timer_.StartAt(next);
}

uint32_t Gateway::LocalMembers(const proto::WorkerRequest::Meet& meet) const {
  const RankSet members =
      RankSet::Decode(meet.members(), start_.world_size()).value_or(RankSet());
  uint32_t count = 0;
  for (uint32_t i = 0; i < workers_; ++i) {
    if (members.Contains(start_.first_rank() + i)) ++count;
  }
  return count;
}

}  // namespace muster
