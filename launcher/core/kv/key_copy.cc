#include "launcher/core/kv/key_copy.h"

namespace muster {

using proto::KeyCopyMessage;

void KeyCopy::OnNewStream(proto::Hello& hello) {
  receiver_ = {};
  sender_.reset();
  *hello.mutable_key_copy() = version_;
  *hello.mutable_keys_needed() = needed_;
}

std::optional<KeyCopyMessage> KeyCopy::OnMessage(
    const KeyCopyMessage& message) {
  if (message.has_part()) return receiver_.OnPart(message, keys_, version_);
  if (message.has_needed()) {
    needed_ = message.needed().version();
    if (message.needed().drop_copy()) {
      keys_.clear();
      version_.Clear();
    }
    KeyCopyMessage answer;
    *answer.mutable_needed_seen() = needed_;
    return answer;
  }
  if (message.has_fetch() &&
      !(sender_ && sender_->id() == message.transfer())) {
    return sender_
        .emplace(message.transfer(), KeySender::Kind::kWholeCopy, keys_,
                 version_)
        .NextPart();
  }
  if (sender_ && sender_->IsReceipt(message) && !sender_->all_sent()) {
    return sender_->NextPart();
  }
  return std::nullopt;
}

}  // namespace muster
