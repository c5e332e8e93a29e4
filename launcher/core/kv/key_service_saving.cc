// An answered call is saved until it is closed. So a repeat still acts once
// after a restart, and a lock keeps its holder. Calls that wait are asked
// again.
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "launcher/core/kv/key_service.h"
#include "launcher/core/kv/requests.h"

namespace muster {

using proto::StoreRequest;

void KeyService::Save(Call& call) {
  const StoreRequest::Operation operation = call.request.operation();
  const bool only_reads =
      operation == StoreRequest::LIST ||
      (operation == StoreRequest::GET && call.download == nullptr);
  if (table_.storage() == nullptr || only_reads || !call.answer) return;
  proto::StoreToMaster::Call begin;
  *begin.mutable_request() = call.request;
  begin.mutable_request()->clear_data();
  begin.set_rank(call.rank);
  begin.set_pid(call.pid);
  table_.storage()->Write({.kind = Record::Kind::kCall,
                           .name = absl::StrCat(call.node, " ", call.id),
                           .head = begin.SerializeAsString(),
                           .body = std::make_shared<const Value>(
                               Value::Of(call.answer->SerializeAsString()))});
  call.saved = true;
}

void KeyService::Unsave(Call& call) {
  if (!std::exchange(call.saved, false)) return;
  table_.storage()->Erase(Record::Kind::kCall,
                          absl::StrCat(call.node, " ", call.id));
}

bool KeyService::Restore(const Record& record) {
  const std::pair<absl::string_view, absl::string_view> numbers =
      absl::StrSplit(record.name, ' ');
  uint64_t node = 0;
  uint64_t id = 0;
  proto::StoreToMaster::Call begin;
  proto::StoreToAgent answer;
  if (!absl::SimpleAtoi(numbers.first, &node) ||
      !absl::SimpleAtoi(numbers.second, &id) ||
      !begin.ParseFromString(record.head) || record.body == nullptr ||
      !answer.ParseFromString(absl::StrJoin(record.body->pieces(), ""))) {
    return false;
  }
  Call& call = nodes_[node].calls[id] = {.node = node,
                                         .id = id,
                                         .request = begin.request(),
                                         .rank = begin.rank(),
                                         .pid = begin.pid(),
                                         .answer = answer,
                                         .saved = true};
  const Key key = KeyOf(call.request);
  const StoreRequest::Operation operation = call.request.operation();
  if (operation == StoreRequest::GET) {
    const KeyTable::Entry* entry = table_.Find(key);
    if (entry != nullptr && entry->version == answer.reply().version()) {
      call.download = entry->value;
    }
  } else if (answer.reply().yes() && (operation == StoreRequest::LOCK ||
                                      operation == StoreRequest::ONCE_BEGIN)) {
    queues_[key].push_back(&call);
  }
  return true;
}

}  // namespace muster
