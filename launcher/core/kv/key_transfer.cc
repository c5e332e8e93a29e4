#include "launcher/core/kv/key_transfer.h"

#include <memory>

#include "common/store_rules.h"

namespace muster {

using proto::KeyCopyMessage;

void ApplyChange(const Record& change, KeyRecords& keys) {
  if (change.body == nullptr) {
    keys.erase(change.name);
  } else {
    keys[change.name] = change;
  }
}

KeyCopyMessage KeySender::NextPart() {
  KeyCopyMessage message;
  message.set_transfer(id_);
  message.set_index(parts_sent_++);
  KeyCopyMessage::Part& part = *message.mutable_part();
  part.set_whole(kind_ == Kind::kWholeCopy);
  for (size_t bytes = 0; !records_.empty() && bytes < 3 * kPieceBytes;) {
    const Record& record = records_.begin()->second;
    KeyCopyMessage::Entry& entry = *part.add_entries();
    entry.set_name(record.name);
    entry.set_head(record.head);
    entry.set_deleted(record.body == nullptr);
    if (record.body != nullptr) {
      entry.set_size(record.body->size());
      entry.set_piece(record.body->pieces()[next_piece_++]);
    }
    bytes += entry.ByteSizeLong();
    if (record.body == nullptr || next_piece_ == record.body->pieces().size()) {
      next_piece_ = 0;
      records_.erase(records_.begin());
    }
  }
  if (records_.empty()) *part.mutable_version() = version_;
  return message;
}

std::optional<KeyCopyMessage> KeyReceiver::OnPart(const KeyCopyMessage& message,
                                                  KeyRecords& keys,
                                                  proto::KeysVersion& version) {
  if (message.transfer() != id_) {
    *this = {};
    id_ = message.transfer();
  }
  if (message.index() != next_part_) return std::nullopt;
  ++next_part_;
  const KeyCopyMessage::Part& part = message.part();
  for (const KeyCopyMessage::Entry& entry : part.entries()) {
    Record record = {.kind = Record::Kind::kKey,
                     .name = entry.name(),
                     .head = entry.head(),
                     .lasting = true};
    if (!entry.deleted()) {
      if (entry.size() > kMaxValueBytes) return std::nullopt;
      if (!value_) value_.emplace(entry.size());
      if (!value_->Append(entry.piece())) return std::nullopt;
      if (!value_->complete()) continue;
      record.body = std::make_shared<const Value>(*std::move(value_));
      value_.reset();
    }
    changes_[entry.name()] = std::move(record);
  }
  if (part.has_version()) {
    if (part.whole()) keys.clear();
    for (const auto& [name, change] : changes_) ApplyChange(change, keys);
    changes_.clear();
    version = part.version();
  }
  KeyCopyMessage receipt;
  receipt.set_transfer(id_);
  receipt.set_index(message.index());
  receipt.set_received(true);
  return receipt;
}

}  // namespace muster
