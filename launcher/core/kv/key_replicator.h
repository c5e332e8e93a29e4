// Lets the keys that last for the job outlive its master.
//
// A few nodes of each generation, the holders, keep copies. A write is
// acknowledged only when every holder has it, so any one of them can bring the
// keys to a new master. A holder that is lost falls behind. Before the next
// write is acknowledged, all nodes are therefore told which version is needed,
// and a new master goes on with no older one.
#ifndef LAUNCHER_CORE_KV_KEY_REPLICATOR_H_
#define LAUNCHER_CORE_KV_KEY_REPLICATOR_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "launcher/core/kv/key_table.h"
#include "launcher/core/kv/key_transfer.h"
#include "proto/control.pb.h"

namespace muster {

class KeyReplicator {
 public:
  // Neither may call back into the replicator.
  struct Hooks {
    std::function<void(uint64_t node, proto::KeyCopyMessage)> send;
    // Whether the nodes for which the argument holds are a quorum.
    std::function<bool(const std::function<bool(uint64_t)>&)> is_quorum;
  };

  // `table` must outlive the replicator.
  KeyReplicator(KeyTable& table, uint64_t master_id, Hooks hooks);

  // Whether the node knows of a later state of the keys than this master has.
  bool IsBehind(const proto::Hello& hello) const;
  // Whether what the node knows of the keys comes from a generation after the
  // last that this master started.
  bool KnowsLaterGeneration(const proto::Hello& hello) const {
    return std::max(hello.key_copy().generation(),
                    hello.keys_needed().generation()) > generation_;
  }
  // Whether an earlier master acknowledged writes that this one never fetched.
  bool MissedWrites(const proto::Hello& hello) const {
    return hello.keys_needed().master_id() != master_id_ &&
           IsOlder(fetched_, hello.keys_needed());
  }
  // If the node is `trusted`, a later state that it knows of is fetched.
  // Otherwise it is told to forget what it knows.
  void OnHello(const proto::Hello& hello, bool trusted);
  void OnMessage(uint64_t node, const proto::KeyCopyMessage& message);
  void OnNodeRemoved(uint64_t node);

  // For use between generations: fetches the latest copy, if one is newer than
  // the table. Returns whether the table has all that the job needs.
  bool Recover();
  bool fetching() const { return source_ != 0; }

  void SetHolders(const std::vector<uint64_t>& nodes);
  void AddHolder(uint64_t node) { holders_.try_emplace(node); }
  std::vector<uint64_t> Holders() const;
  bool HoldersAreCurrent() const;
  void BeginGeneration(uint32_t generation);

  // Sends what is due. Returns whether the holders have all that there is to
  // give them.
  bool Flush();
  // Sends what is due. Returns whether all writes so far may be acknowledged.
  bool Commit();

  // No master may go on with an older version than this.
  const proto::KeysVersion& needed() const {
    return std::max(needed_, announced_, IsOlder);
  }
  // Returns whether the keys must be fetched for that.
  bool Need(const proto::KeysVersion& version);

  bool has_keys() const { return version_.changes() > 0; }

 private:
  struct Holder {
    std::optional<KeySender> sender;
    // The changes since the last transfer began. Nullopt if the holder needs
    // the whole copy.
    std::optional<KeyRecords> changes;
  };

  bool IsStale() const;
  bool HoldersAreQuorum() const;
  void CountChange();
  void Push(uint64_t node, Holder& holder);
  void OnPart(const proto::KeyCopyMessage& message);
  void SendNeeded(uint64_t node);

  KeyTable& table_;
  const uint64_t master_id_;
  Hooks hooks_;

  KeyRecords keys_;
  proto::KeysVersion version_;
  uint32_t generation_ = 0;
  uint64_t last_transfer_ = 0;

  std::map<uint64_t, proto::KeysVersion> copies_;  // of every node
  std::map<uint64_t, Holder> holders_;
  std::set<uint64_t> lost_holders_;  // are holders again if they come back

  // A node that is no holder may have a copy with up to so many changes.
  uint64_t outdated_changes_ = 0;
  // A lost holder may lack a write that has yet to be acknowledged.
  bool lost_amid_write_ = false;
  proto::KeysVersion announced_;
  std::set<uint64_t> unaware_;  // have yet to confirm `announced_`

  proto::KeysVersion needed_;  // the latest that any node has been told of
  proto::KeysVersion fetched_;
  bool newer_copy_seen_ = false;
  uint64_t source_ = 0;  // the node whose copy is being fetched
  KeyReceiver receiver_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_KV_KEY_REPLICATOR_H_
