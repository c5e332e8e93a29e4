// Moves keys between a master and a node, in either direction. One part is
// under way at a time, so a heartbeat waits behind about 1 MiB at most.
#ifndef LAUNCHER_CORE_KV_KEY_TRANSFER_H_
#define LAUNCHER_CORE_KV_KEY_TRANSFER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "launcher/core/kv/job_storage.h"
#include "proto/control.pb.h"

namespace muster {

// By name. Among changes, a record without a body stands for a deletion.
using KeyRecords = std::map<std::string, Record>;

void ApplyChange(const Record& change, KeyRecords& keys);

inline bool IsOlder(const proto::KeysVersion& a, const proto::KeysVersion& b) {
  return std::pair(a.generation(), a.changes()) <
         std::pair(b.generation(), b.changes());
}
inline bool IsSame(const proto::KeysVersion& a, const proto::KeysVersion& b) {
  return !IsOlder(a, b) && !IsOlder(b, a) && a.master_id() == b.master_id();
}

class KeySender {
 public:
  enum class Kind { kWholeCopy, kChanges };

  // `version` is what the receiver has once it has all of `records`.
  KeySender(uint64_t id, Kind kind, KeyRecords records,
            proto::KeysVersion version)
      : id_(id),
        kind_(kind),
        records_(std::move(records)),
        version_(std::move(version)) {}

  proto::KeyCopyMessage NextPart();
  // Whether `message` is the receipt for the latest part.
  bool IsReceipt(const proto::KeyCopyMessage& message) const {
    return message.has_received() && message.transfer() == id_ &&
           message.index() + 1 == parts_sent_;
  }

  uint64_t id() const { return id_; }
  bool all_sent() const { return records_.empty(); }
  const proto::KeysVersion& version() const { return version_; }

 private:
  uint64_t id_;
  Kind kind_;
  KeyRecords records_;  // not yet sent
  proto::KeysVersion version_;
  size_t next_piece_ = 0;  // of the first record
  uint32_t parts_sent_ = 0;
};

class KeyReceiver {
 public:
  // Returns the receipt, or nothing for a part that is repeated or malformed.
  // `keys` and `version` change only with a transfer's last part, so one that
  // breaks off leaves the former copy whole.
  std::optional<proto::KeyCopyMessage> OnPart(
      const proto::KeyCopyMessage& message, KeyRecords& keys,
      proto::KeysVersion& version);

 private:
  uint64_t id_ = 0;
  uint32_t next_part_ = 0;
  KeyRecords changes_;
  std::optional<Value> value_;  // of which pieces are still to come
};

}  // namespace muster

#endif  // LAUNCHER_CORE_KV_KEY_TRANSFER_H_
