#include "launcher/core/kv/key_relay.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "common/store_rules.h"
#include "launcher/base/wording.h"
#include "launcher/core/kv/requests.h"

namespace muster {
namespace {

using proto::StoreReply;
using proto::StoreRequest;
using proto::StoreToMaster;

constexpr absl::Duration kTimeToExplain = absl::Milliseconds(900);

bool IsClaim(const StoreRequest& request) {
  return request.operation() == StoreRequest::LOCK ||
         request.operation() == StoreRequest::ONCE_BEGIN;
}

bool IsRelease(const StoreRequest& request) {
  return request.operation() == StoreRequest::UNLOCK ||
         request.operation() == StoreRequest::ONCE_END;
}

bool IsStep(const StoreRequest& request) {
  return request.operation() == StoreRequest::WRITE_PIECE ||
         request.operation() == StoreRequest::READ_PIECE ||
         request.operation() == StoreRequest::ABANDON;
}

bool WaitsForOthers(const StoreRequest& request) {
  return request.wait() || request.operation() == StoreRequest::BARRIER ||
         request.operation() == StoreRequest::ONCE_BEGIN;
}

}  // namespace

KeyRelay::KeyRelay(size_t cache_bytes, Send send, Reply reply)
    : send_(std::move(send)), reply_(std::move(reply)), cache_(cache_bytes) {}

void KeyRelay::OnRequest(const Client& client, uint64_t request_id,
                         const StoreRequest& request, absl::Duration timeout,
                         absl::Time now) {
  if (IsStep(request)) {
    OnStep(client.session, request_id, request);
    return AfterEvent();
  }
  absl::Status refusal = CheckStoreRequest(request);
  if (WaitsForOthers(request)) refusal.Update(failure_);
  const uint64_t held = refusal.ok() && IsRelease(request)
                            ? BeginRelease(client.session, KeyOf(request))
                            : 0;
  if (calls_.size() >= kMaxOpenCalls && held == 0) {
    refusal.Update(absl::ResourceExhaustedError(absl::StrFormat(
        "This node has %d store calls under way or locks held, which is the "
        "limit. Wait for some, or unlock.",
        kMaxOpenCalls)));
  }
  if (!refusal.ok()) return reply_(client.session, request_id, refusal);

  Call& call = calls_[++last_call_];
  call = {.id = last_call_,
          .client = client,
          .request = request,
          .request_id = request_id,
          .timeout = std::max(timeout, absl::Milliseconds(1))};
  call.request.set_call(held);
  SetDeadline(call, now + call.timeout);
  Ask(call);
}

void KeyRelay::OnCancel(uint64_t session, uint64_t request_id) {
  CloseIf([&](const Call& call) {
    return call.client.session == session && call.request_id == request_id;
  });
}

void KeyRelay::OnSessionClosed(uint64_t session) {
  CloseIf([&](const Call& call) { return call.client.session == session; });
}

void KeyRelay::FailWaits(const absl::Status& failure) {
  failure_ = failure;
  CloseIf([&](Call& call) {
    if (call.stage != Stage::kAsking || !WaitsForOthers(call.request)) {
      return false;
    }
    Answer(call, failure);
    return true;
  });
}

void KeyRelay::OnMessage(proto::StoreToAgent message) {
  if (message.epoch() != epoch_) return;
  const auto found = calls_.find(message.call());
  if (message.has_piece()) {
    OnPiece(std::move(*message.mutable_piece()));
  } else if (found != calls_.end() &&
             (found->second.stage == Stage::kAsking ||
              found->second.stage == Stage::kUploading)) {
    Call& call = found->second;
    if (message.has_upload_from()) {
      BeginUpload(call, message.upload_from());
    } else if (message.has_reply()) {
      OnReply(call, std::move(*message.mutable_reply()));
    } else if (message.error().code() != 0) {
      const absl::Status error(
          static_cast<absl::StatusCode>(message.error().code()),
          message.error().message());
      if (absl::IsNotFound(error)) cache_.Erase(KeyOf(call.request));
      Finish(call, error);
    }
  }
  AfterEvent();
}

void KeyRelay::Resend() {
  ++epoch_;
  if (last_call_ == 0) return;
  for (const std::shared_ptr<Copy>& copy : std::exchange(in_flight_, {})) {
    if (copy != nullptr) copy->pieces_asked = copy->value.pieces().size();
  }
  StoreToMaster message;
  StoreToMaster::OpenCalls& open = *message.mutable_open();
  for (const auto& [id, call] : calls_) {
    if (call.stage != Stage::kServing) open.add_calls(id);
  }
  Tell(std::move(message));
  for (auto& [id, call] : calls_) {
    if (call.stage == Stage::kUploading) {
      call.stage = Stage::kAsking;
      std::erase(transfers_, id);
    }
    if (call.stage == Stage::kAsking) Ask(call);
  }
  AfterEvent();
}

void KeyRelay::Tick(absl::Time now) {
  while (next_tick() <= now) {
    Call& call = calls_.at(deadlines_.begin()->second);
    const std::string subject = Subject(call.request);
    if (call.stage == Stage::kDownloading || call.stage == Stage::kServing) {
      Finish(call, absl::DeadlineExceededError(absl::StrFormat(
                       "The %d bytes of the %s did not arrive within %s. Raise "
                       "the timeout.",
                       call.copy->value.size(), subject, Brief(call.timeout))));
    } else if (!std::exchange(call.timed_out, true)) {
      SetDeadline(call, now + kTimeToExplain);
      Ask(call);
    } else {
      Finish(call, absl::DeadlineExceededError(absl::StrFormat(
                       "The master did not answer for the %s within %s, so a "
                       "change may or may not have been made. Check the "
                       "network.",
                       subject, Brief(call.timeout))));
    }
  }
  AfterEvent();
}

absl::Time KeyRelay::next_tick() const {
  return deadlines_.empty() ? absl::InfiniteFuture()
                            : deadlines_.begin()->first;
}

void KeyRelay::Ask(const Call& call) {
  StoreToMaster message;
  message.set_call(call.id);
  StoreToMaster::Call& begin = *message.mutable_begin();
  *begin.mutable_request() = call.request;
  begin.set_rank(call.client.rank);
  begin.set_pid(call.client.pid);
  if (call.timed_out) {
    begin.set_timed_out_after_ms(absl::ToInt64Milliseconds(call.timeout));
  }
  Tell(std::move(message));
}

void KeyRelay::OnReply(Call& call, StoreReply reply) {
  const StoreRequest::Operation operation = call.request.operation();
  reply.clear_call();
  if (IsClaim(call.request) && reply.yes()) {
    call.stage = Stage::kHolding;
    SetDeadline(call, absl::InfiniteFuture());
    return Answer(call, std::move(reply));
  }
  if (operation == StoreRequest::GET && reply.size() > kInlineBytes) {
    return BeginDownload(call, reply);
  }
  // The node's copy of the key is now this value, or of no more use.
  const Key key = KeyOf(call.request);
  if (operation == StoreRequest::DELETE_PREFIX) {
    cache_.ErasePrefix(key);
  } else if (reply.yes() && call.copy != nullptr) {
    call.copy->pieces_asked = call.copy->value.pieces().size();
    cache_.Insert(key, reply.version(), call.copy);
  } else if (reply.version() != 0 || operation == StoreRequest::DELETE) {
    cache_.Erase(key);
  }
  Finish(call, std::move(reply));
}

void KeyRelay::Answer(Call& call, absl::StatusOr<StoreReply> reply) {
  if (!std::exchange(call.reply_owed, false)) return;
  reply_(call.client.session, call.request_id, std::move(reply));
}

void KeyRelay::Finish(Call& call, absl::StatusOr<StoreReply> reply) {
  // Without an answer from the master, the call may hold something there.
  closed_is_urgent_ =
      closed_is_urgent_ || absl::IsDeadlineExceeded(reply.status());
  Answer(call, std::move(reply));
  Close(call);
}

void KeyRelay::Close(Call& call) {
  const uint64_t id = call.id;
  const uint64_t released = call.request.call();
  if (call.stage != Stage::kServing) closed_.push_back(id);
  if (call.copy != nullptr) std::erase(transfers_, id);
  SetDeadline(call, absl::InfiniteFuture());
  calls_.erase(id);
  // However a release ends, the process no longer holds what it gave up.
  if (calls_.erase(released) > 0) closed_.push_back(released);
}

void KeyRelay::CloseIf(const std::function<bool(Call&)>& condition) {
  // Close may also erase an older call, which the iterator has already passed.
  for (auto next = calls_.begin(); next != calls_.end();) {
    Call& call = (next++)->second;
    if (!condition(call)) continue;
    closed_is_urgent_ = true;
    Close(call);
  }
  AfterEvent();
}

void KeyRelay::SetDeadline(Call& call, absl::Time deadline) {
  deadlines_.erase({std::exchange(call.deadline, deadline), call.id});
  if (deadline != absl::InfiniteFuture()) deadlines_.emplace(deadline, call.id);
}

uint64_t KeyRelay::BeginRelease(uint64_t session, const Key& key) {
  for (auto& [id, call] : calls_) {
    if (call.stage == Stage::kHolding && call.client.session == session &&
        KeyOf(call.request) == key) {
      call.stage = Stage::kReleasing;
      return id;
    }
  }
  return 0;
}

void KeyRelay::Tell(StoreToMaster message) {
  message.set_epoch(epoch_);
  message.mutable_closed_calls()->Add(closed_.begin(), closed_.end());
  closed_.clear();
  closed_is_urgent_ = false;
  send_(message);
}

void KeyRelay::AfterEvent() {
  MovePieces();
  if (closed_is_urgent_ && !closed_.empty()) Tell({});
}

}  // namespace muster
