// Large values. The node holds all of one while it passes through, so a client
// and the master each go at their own pace.
#include <utility>

#include "common/store_rules.h"
#include "launcher/core/kv/key_relay.h"
#include "launcher/core/kv/requests.h"

namespace muster {
namespace {

using proto::StoreReply;
using proto::StoreRequest;

StoreReply GoOn(uint64_t call) {
  StoreReply reply;
  reply.set_call(call);
  return reply;
}

absl::Status Garbled() {
  return absl::InternalError("A piece of a value is not the one that was due.");
}

}  // namespace

void KeyRelay::OnStep(uint64_t session, uint64_t request_id,
                      const StoreRequest& step) {
  const auto found = calls_.find(step.call());
  if (found == calls_.end() || found->second.client.session != session ||
      found->second.copy == nullptr || found->second.reply_owed) {
    return reply_(session, request_id,
                  absl::DeadlineExceededError(
                      "The value was not transferred in time. Raise the "
                      "timeout."));
  }
  Call& call = found->second;
  call.request_id = request_id;
  call.reply_owed = true;
  if (step.operation() == StoreRequest::READ_PIECE &&
      call.stage == Stage::kServing) {
    return ServePiece(call);
  }
  if (step.operation() == StoreRequest::WRITE_PIECE &&
      call.copy->value.Append(step.data())) {
    if (!call.copy->value.complete()) Answer(call, GoOn(call.id));
    return;
  }
  closed_is_urgent_ = true;
  if (step.operation() == StoreRequest::ABANDON) {
    return Finish(call, StoreReply());
  }
  Finish(call, Garbled());
}

void KeyRelay::BeginUpload(Call& call, size_t first_piece) {
  if (call.stage != Stage::kAsking ||
      call.request.operation() != StoreRequest::SET)
    return;
  call.stage = Stage::kUploading;
  call.next_piece = first_piece;
  transfers_.push_back(call.id);
  if (call.copy != nullptr) return;
  call.copy = std::make_shared<Copy>(call.request.size());
  Answer(call, GoOn(call.id));
}

void KeyRelay::BeginDownload(Call& call, const StoreReply& reply) {
  const Key key = KeyOf(call.request);
  call.stage = Stage::kDownloading;
  call.version = reply.version();
  call.copy = cache_.Find(key, call.version);
  if (call.copy == nullptr) {
    call.copy = std::make_shared<Copy>(reply.size());
    cache_.Insert(key, call.version, call.copy);
  }
  if (call.copy->value.complete()) return BeginServing(call);
  transfers_.push_back(call.id);
}

void KeyRelay::OnPiece(std::string piece) {
  if (in_flight_.empty()) return;
  const std::shared_ptr<Copy> copy = std::move(in_flight_.front());
  in_flight_.pop_front();
  if (copy == nullptr || !copy->value.Append(std::move(piece)) ||
      !copy->value.complete()) {
    return;
  }
  for (const uint64_t id : std::exchange(transfers_, {})) {
    if (Call& call = calls_.at(id); call.copy == copy) {
      BeginServing(call);
    } else {
      transfers_.push_back(id);
    }
  }
}

void KeyRelay::BeginServing(Call& call) {
  call.stage = Stage::kServing;
  closed_.push_back(call.id);
  closed_is_urgent_ = true;
  ServePiece(call);
}

void KeyRelay::ServePiece(Call& call) {
  const Value& value = call.copy->value;
  StoreReply reply;
  reply.set_yes(true);
  reply.set_version(call.version);
  reply.set_size(value.size());
  reply.set_data(value.pieces()[call.next_piece]);
  if (++call.next_piece == value.pieces().size()) {
    return Finish(call, std::move(reply));
  }
  reply.set_call(call.id);
  Answer(call, std::move(reply));
}

void KeyRelay::MovePieces() {
  for (size_t idle = 0;
       idle < transfers_.size() && in_flight_.size() < kMaxPiecesInFlight;) {
    transfers_.push_back(transfers_.front());
    transfers_.pop_front();
    idle = MovePiece(calls_.at(transfers_.back())) ? 0 : idle + 1;
  }
}

// False if the call has no piece to move for now.
bool KeyRelay::MovePiece(Call& call) {
  Copy& copy = *call.copy;
  proto::StoreToMaster message;
  message.set_call(call.id);
  if (call.stage == Stage::kUploading) {
    if (call.next_piece >= copy.value.pieces().size()) return false;
    message.mutable_upload()->set_index(call.next_piece);
    message.mutable_upload()->set_data(copy.value.pieces()[call.next_piece++]);
    in_flight_.emplace_back();
  } else {
    if (copy.pieces_asked == copy.value.pieces_in_all()) return false;
    message.set_download(copy.pieces_asked++);
    in_flight_.push_back(call.copy);
  }
  Tell(std::move(message));
  return true;
}

}  // namespace muster
