#include "launcher/core/meeting/meeting_relay.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "common/rank_set.h"
#include "launcher/base/wording.h"
#include "launcher/core/library_replies.h"

namespace muster {
namespace {

using proto::LibraryRequest;

constexpr absl::Duration kStragglerDelay = absl::Milliseconds(50);
constexpr absl::Duration kTimeToNameAbsentees = absl::Milliseconds(900);

}  // namespace

void MeetingRelay::OnMeet(const KeyRelay::Client& client,
                          const proto::WorkerRequest& request, Reply reply,
                          absl::Time now) {
  MeetingId meeting{request.meet().name(), request.meet().group()};
  meeting.number = ++meetings_attended_[{client.rank, meeting}];
  calls_.push_back(
      {.client = client,
       .meeting = meeting,
       .request = request,
       .reply = std::move(reply),
       .deadline = now + absl::Milliseconds(request.timeout_ms())});
  if (std::ranges::count(calls_, meeting, &Call::meeting) ==
      LocalMembers(request.meet())) {
    SendArrivals(meeting);
  } else {
    resend_at_ = std::min(resend_at_, now + kStragglerDelay);
  }
}

void MeetingRelay::OnCancel(uint64_t session, uint64_t request_id) {
  calls_.remove_if([&](const Call& call) {
    return call.client.session == session && call.request.id() == request_id;
  });
}

void MeetingRelay::Expire(uint32_t rank, const std::string& name,
                          absl::Duration waited) {
  for (Call& call : calls_) {
    if (call.client.rank != rank || call.meeting.name != name ||
        call.timed_out) {
      continue;
    }
    call.request.set_timeout_ms(absl::ToInt64Milliseconds(waited));
    call.deadline = absl::InfinitePast();
  }
}

void MeetingRelay::OnWorkerGone(uint32_t local_rank, absl::Time now) {
  gone_.insert(first_rank_ + local_rank);
  resend_at_ = std::min(resend_at_, now + kStragglerDelay);
}

void MeetingRelay::OnResult(const proto::MeetingResult& result) {
  const MeetingId meeting{result.name(), result.group(), result.number()};
  const absl::Status status(static_cast<absl::StatusCode>(result.error_code()),
                            result.error());
  // One reply is shared by all workers, since it may hold hundreds of NCCL ids.
  proto::WorkerReply answer = ErrorReply(0, status);
  *answer.mutable_values() = result.values();
  calls_.remove_if([&](const Call& call) {
    if (call.meeting != meeting) return false;
    answer.set_id(call.request.id());
    call.reply(call.client.session, answer);
    return true;
  });
}

void MeetingRelay::Resend() {
  resend_at_ = absl::InfiniteFuture();
  std::set<MeetingId> meetings;
  for (const Call& call : calls_) meetings.insert(call.meeting);
  for (const MeetingId& meeting : meetings) SendArrivals(meeting);
  if (gone_.empty()) return;
  LibraryRequest request;
  request.mutable_gone()->mutable_ranks()->Add(gone_.begin(), gone_.end());
  send_(std::move(request));
}

void MeetingRelay::Tick(absl::Time now, Alarm& alarm) {
  if (alarm.Reached(resend_at_, now)) Resend();
  calls_.remove_if([&](Call& call) {
    if (now >= call.deadline && !std::exchange(call.timed_out, true)) {
      call.deadline = now + kTimeToNameAbsentees;
      SendArrivals(call.meeting);
    }
    if (!alarm.Reached(call.deadline, now)) return false;
    const absl::Status late = absl::DeadlineExceededError(absl::StrFormat(
        "The master did not answer for '%s' within %s.", call.meeting.name,
        Brief(absl::Milliseconds(call.request.timeout_ms()))));
    call.reply(call.client.session, ErrorReply(call.request.id(), late));
    return true;
  });
}

void MeetingRelay::SendArrivals(const MeetingId& meeting) {
  LibraryRequest request;
  LibraryRequest::Arrival& arrival = *request.mutable_arrival();
  arrival.set_name(meeting.name);
  arrival.set_group(meeting.group);
  arrival.set_number(meeting.number);
  for (const Call& call : calls_) {
    if (call.meeting != meeting) continue;
    const proto::WorkerRequest::Meet& meet = call.request.meet();
    LibraryRequest::Attendee& attendee = *arrival.add_attendees();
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
  send_(std::move(request));
}

uint32_t MeetingRelay::LocalMembers(
    const proto::WorkerRequest::Meet& meet) const {
  const RankSet members =
      RankSet::Decode(meet.members(), world_size_).value_or(RankSet());
  uint32_t count = 0;
  for (uint32_t i = 0; i < workers_; ++i) {
    if (members.Contains(first_rank_ + i)) ++count;
  }
  return count;
}

}  // namespace muster
