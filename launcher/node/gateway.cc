#include "launcher/node/gateway.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "common/rank_set.h"
#include "common/version.h"
#include "launcher/event/logging.h"
#include "launcher/rules/wording.h"

namespace muster {
namespace {

using proto::ExchangeReply;
using proto::ExchangeRequest;
using proto::WorkerReply;

constexpr absl::Duration kStragglerDelay = absl::Milliseconds(50);
constexpr absl::Duration kTimeToNameAbsentees = absl::Milliseconds(900);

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
      straggler_timer_(loop, [this] { SendStragglers(); }) {}

void Gateway::OnRequest(uint32_t local_rank,
                        const proto::WorkerRequest& request) {
  if (request.has_cancel()) {
    calls_.remove_if([&](const Call& call) {
      return call.local_rank == local_rank &&
             call.request.id() == request.cancel();
    });
    return;
  }
  Call& call = calls_.emplace_back(Call{
      .local_rank = local_rank,
      .request = request,
      .deadline = MonotonicNow() + absl::Milliseconds(request.timeout_ms())});
  if (request.has_meet()) {
    const std::string& name = request.meet().name();
    call.topic = {name, request.meet().group()};
    call.topic.number = ++meetings_attended_[{local_rank, call.topic}];
    VLOG(1) << "rank " << start_.first_rank() + local_rank << " is at " << name
            << " " << call.topic.number;
    if (CountCalls(call.kind, call.topic) == LocalMembers(request.meet())) {
      SendArrivals(call.topic);
    } else if (!straggler_timer_.active()) {
      straggler_timer_.Start(kStragglerDelay);
    }
  } else {
    call.kind = request.has_put() ? ExchangeReply::PUT : ExchangeReply::GET;
    call.topic = {request.has_put() ? request.put().key()
                                    : request.get().key()};
    if (request.has_put() || CountCalls(call.kind, call.topic) == 1) {
      SendKeyRequest(call);
    }
  }
  deadline_timer_.StartAt(
      std::ranges::min_element(calls_, {}, &Call::deadline)->deadline);
}

void Gateway::OnReply(const ExchangeReply& reply) {
  if (reply.round() != start_.round()) return;
  const Topic topic{reply.name(), reply.group(), reply.number()};
  const absl::Status status(static_cast<absl::StatusCode>(reply.error_code()),
                            reply.error());
  calls_.remove_if([&](const Call& call) {
    if (call.kind != reply.kind() || call.topic != topic) return false;
    Answer(call, status, reply);
    return true;
  });
}

void Gateway::OnWorkerGone(uint32_t local_rank) {
  gone_.insert(start_.first_rank() + local_rank);
  if (!straggler_timer_.active()) straggler_timer_.Start(kStragglerDelay);
}

void Gateway::Resend() {
  SendStragglers();
  for (const Call& call : calls_) {
    if (call.kind != ExchangeReply::MEETING) SendKeyRequest(call);
  }
}

void Gateway::SendStragglers() {
  std::set<Topic> meetings;
  for (const Call& call : calls_) {
    if (call.kind == ExchangeReply::MEETING) meetings.insert(call.topic);
  }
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
    if (call.kind != ExchangeReply::MEETING || call.topic != meeting) continue;
    const proto::WorkerRequest::Meet& meet = call.request.meet();
    ExchangeRequest::Attendee& attendee = *arrival.add_attendees();
    attendee.set_rank(start_.first_rank() + call.local_rank);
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

void Gateway::SendKeyRequest(const Call& call) {
  ExchangeRequest request;
  if (call.kind == ExchangeReply::GET) {
    request.set_get(call.topic.name);
  } else {
    request.mutable_put()->set_key(call.topic.name);
    request.mutable_put()->set_value(call.request.put().value());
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
    if (now >= call.deadline && call.kind == ExchangeReply::MEETING &&
        !std::exchange(call.timed_out, true)) {
      call.deadline = now + kTimeToNameAbsentees;
      SendArrivals(call.topic);
    }
    if (now < call.deadline) {
      next = std::min(next, call.deadline);
      return false;
    }
    Answer(
        call,
        absl::DeadlineExceededError(absl::StrFormat(
            "%s '%s' within %s.",
            call.kind == ExchangeReply::GET ? "No rank published"
                                            : "The master did not answer for",
            call.topic.name,
            Brief(absl::Milliseconds(call.request.timeout_ms())))),
        {});
    return true;
  });
  deadline_timer_.StartAt(next);
}

void Gateway::Answer(const Call& call, const absl::Status& status,
                     const ExchangeReply& answer) {
  WorkerReply reply = ErrorReply(call.request.id(), status);
  reply.set_value(answer.value());
  *reply.mutable_values() = answer.values();
  reply_(call.local_rank, reply);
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

size_t Gateway::CountCalls(ExchangeReply::Kind kind, const Topic& topic) const {
  return std::ranges::count_if(calls_, [&](const Call& call) {
    return call.kind == kind && call.topic == topic;
  });
}

absl::Status UnknownRequest() {
  return absl::UnimplementedError(absl::StrFormat(
      "muster %s does not know this request. Install the same version of the "
      "library and the binary.",
      kVersion));
}

absl::Status JobFailed(const std::string& reason) {
  return absl::AbortedError("The job has failed: " + reason + ".");
}

WorkerReply ErrorReply(uint64_t id, const absl::Status& status) {
  WorkerReply reply;
  reply.set_id(id);
  reply.set_error_code(static_cast<int>(status.code()));
  reply.set_error(Printable(std::string(status.message())));
  return reply;
}

absl::Status CheckVersion(const proto::WorkerRequest::Attach& attach) {
  if (attach.protocol() == kProtocolVersion) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "libmuster %s cannot work with muster %s. Install the same version of "
      "both.",
      attach.version(), kVersion));
}

WorkerReply PlacementReply(uint64_t id, const proto::Start& start,
                           uint32_t local_rank, uint32_t workers) {
  WorkerReply reply;
  reply.set_id(id);
  WorkerReply::Placement& placement = *reply.mutable_placement();
  placement.set_rank(start.first_rank() + local_rank);
  placement.set_world_size(start.world_size());
  placement.set_local_rank(local_rank);
  placement.set_local_world_size(workers);
  placement.set_generation(start.generation());
  placement.set_address(start.address());
  placement.set_device(start.first_device() + local_rank);
  return reply;
}

}  // namespace muster
