#ifndef LAUNCHER_RUNTIME_TCPSTORE_KEY_WAITERS_H_
#define LAUNCHER_RUNTIME_TCPSTORE_KEY_WAITERS_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/status.h"
#include "launcher/runtime/tcpstore/store_limits.h"

namespace muster {

struct ServedClient;

// Clients that wait until Notify has been called for each of their keys.
// Thousands may wait for the same thousands of keys, so an entry in a wait list
// is a few words, and removing a client never searches a list.
class KeyWaiters {
 public:
  explicit KeyWaiters(MemoryBudget& budget) : memory_(budget) {}

  // `client` must not be waiting, and `keys` not empty; they may repeat.
  // Returns ResourceExhausted, and leaves the client out, if the budget has no
  // room.
  absl::Status Add(ServedClient& client, const std::vector<std::string>& keys);

  // Does nothing for a client that is not waiting.
  void Remove(ServedClient& client);

  // Satisfies `key` for its waiters, in order of arrival, until `most` of them
  // have nothing left to wait for. These are removed, and returned.
  std::vector<ServedClient*> Notify(const std::string& key,
                                    size_t most = SIZE_MAX);

 private:
  // Names one wait. A list may still hold the ids of waits that have ended.
  using WaitId = uint64_t;

  struct WaitList {
    std::vector<WaitId> ids;
    // How many waits point here.
    size_t users = 0;
  };
  using KeyAndList = std::pair<const std::string, WaitList>;

  struct Wait {
    ServedClient* client = nullptr;
    std::vector<KeyAndList*> lists;
    size_t unsatisfied = 0;
  };

  absl::Status Join(const std::string& key, WaitId id, Wait& wait);

  Reservation memory_;
  WaitId next_id_ = 0;
  absl::node_hash_map<std::string, WaitList> lists_;
  absl::flat_hash_map<WaitId, Wait> waits_;
  absl::flat_hash_map<ServedClient*, WaitId> ids_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_TCPSTORE_KEY_WAITERS_H_
