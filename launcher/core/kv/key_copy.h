#ifndef LAUNCHER_CORE_KV_KEY_COPY_H_
#define LAUNCHER_CORE_KV_KEY_COPY_H_

#include <optional>

#include "launcher/core/kv/key_transfer.h"
#include "proto/control.pb.h"

namespace muster {

// A node's copy of the keys that last for the job; see KeyReplicator.
class KeyCopy {
 public:
  // Ends the transfers of the last stream, and says in `hello` what is here.
  void OnNewStream(proto::Hello& hello);
  // Returns the answer to the master, if there is one.
  std::optional<proto::KeyCopyMessage> OnMessage(
      const proto::KeyCopyMessage& message);

 private:
  KeyRecords keys_;
  proto::KeysVersion version_;
  proto::KeysVersion needed_;
  KeyReceiver receiver_;
  std::optional<KeySender> sender_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_KV_KEY_COPY_H_
