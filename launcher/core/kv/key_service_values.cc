// The operations on keys.
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "common/store_rules.h"
#include "launcher/core/kv/key_service.h"
#include "launcher/core/kv/requests.h"

namespace muster {
namespace {

using proto::StoreReply;
using proto::StoreRequest;

// A page of names must fit into one piece.
constexpr size_t kNamesPerPage = kPieceBytes / kMaxStoreNameBytes;

}  // namespace

void KeyService::Set(Call& call) {
  const StoreRequest& request = call.request;
  if (request.size() <= kInlineBytes) {
    return Answer(call, Write(request, Value::Of(request.data())));
  }
  const absl::Status room = table_.CheckRoom(KeyOf(request), request.size());
  if (!ConditionHolds(request)) return Answer(call, YesOrNo(false));
  if (!room.ok()) return Answer(call, room);
  uploads_waiting_.push_back(&call);
}

// An upload that would fit but for those under way waits for them: many ranks
// may well be writing the same key.
void KeyService::AdmitUploads() {
  while (!uploads_waiting_.empty()) {
    Call& call = *uploads_waiting_.front();
    const StoreRequest& request = call.request;
    const absl::Status room =
        table_.CheckRoom(KeyOf(request), request.size(), uploading_bytes_);
    if (!ConditionHolds(request)) {
      Answer(call, YesOrNo(false));
    } else if (room.ok()) {
      uploading_bytes_ += request.size();
      call.upload.emplace(request.size());
      AskForPieces(call);
    } else if (uploading_bytes_ == 0) {
      Answer(call, room);
    } else {
      return;
    }
    uploads_waiting_.pop_front();
  }
}

void KeyService::AskForPieces(const Call& call) {
  proto::StoreToAgent message;
  message.set_upload_from(call.upload->pieces().size());
  Tell(call.node, call.id, std::move(message));
}

void KeyService::OnUpload(Call& call, proto::StoreToMaster::Piece piece) {
  if (!call.upload || piece.index() != call.upload->pieces().size() ||
      !call.upload->Append(std::move(*piece.mutable_data())) ||
      !call.upload->complete()) {
    return;
  }
  Answer(call, Write(call.request, *std::move(call.upload)));
  EndUpload(call);
}

void KeyService::EndUpload(Call& call) {
  if (call.upload) {
    uploading_bytes_ -= call.request.size();
    call.upload.reset();
  } else {
    std::erase(uploads_waiting_, &call);
  }
}

bool KeyService::ConditionHolds(const StoreRequest& request) const {
  const KeyTable::Entry* entry = table_.Find(KeyOf(request));
  return !request.has_if_version() ||
         request.if_version() == (entry == nullptr ? 0 : entry->version);
}

absl::StatusOr<StoreReply> KeyService::Write(const StoreRequest& request,
                                             Value value) {
  if (!ConditionHolds(request)) return YesOrNo(false);
  const Key key = KeyOf(request);
  RETURN_IF_ERROR(
      table_.Write(key, std::move(value),
                   request.for_job() ? Lifetime::kJob : Lifetime::kGeneration));
  if (const auto readers = readers_.extract(key)) {
    for (const auto& [id, reader] : readers.mapped()) Get(*reader);
  }
  StoreReply reply = YesOrNo(true);
  reply.set_version(table_.Find(key)->version);
  return reply;
}

void KeyService::Get(Call& call) {
  const StoreRequest& request = call.request;
  const Key key = KeyOf(request);
  const KeyTable::Entry* entry = table_.Find(key);
  if (entry == nullptr) {
    if (!request.wait()) return Answer(call, NoSuchKey(key.category, key.name));
    readers_[key][{call.node, call.id}] = &call;
    return;
  }
  const Value& value = *entry->value;
  if (request.has_if_size() && request.if_size() != value.size()) {
    return Answer(call, YesOrNo(false));
  }
  StoreReply reply = YesOrNo(true);
  reply.set_version(entry->version);
  reply.set_size(value.size());
  if (value.size() <= kInlineBytes) {
    reply.set_data(value.pieces().front());
  } else {
    call.download = entry->value;
  }
  Answer(call, reply);
}

absl::StatusOr<StoreReply> KeyService::Add(const StoreRequest& request) {
  const KeyTable::Entry* entry = table_.Find(KeyOf(request));
  std::string_view text = "0";
  if (entry != nullptr) text = entry->value->pieces().front();
  ASSIGN_OR_RETURN(const int64_t sum, SumFor(request, text));
  ASSIGN_OR_RETURN(StoreReply reply,
                   Write(request, Value::Of(absl::StrCat(sum))));
  reply.set_number(sum);
  return reply;
}

absl::StatusOr<StoreReply> KeyService::Delete(const StoreRequest& request) {
  const Key key = KeyOf(request);
  const bool existed = table_.Find(key) != nullptr;
  table_.Erase(key);
  return YesOrNo(existed);
}

absl::StatusOr<StoreReply> KeyService::Page(const StoreRequest& request) {
  const Key prefix = KeyOf(request);
  const std::vector<std::string> names =
      table_.Names(prefix, request.after(), kNamesPerPage);
  StoreReply page = YesOrNo(names.size() < kNamesPerPage);
  if (!page.yes()) page.set_after(names.back());
  page.set_number(static_cast<int64_t>(names.size()));
  for (const std::string& name : names) {
    if (request.operation() == StoreRequest::LIST) {
      page.add_names(name);
    } else {
      table_.Erase({prefix.space, prefix.category, name});
    }
  }
  return page;
}

}  // namespace muster
