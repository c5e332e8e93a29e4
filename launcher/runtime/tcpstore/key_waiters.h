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

// Clients that wait until each of their keys has been called. Thousands may
// wait for the same thousands of keys, so a place in a line is a few words, and
// leaving never searches a line.
class KeyWaiters {
 public:
  explicit KeyWaiters(MemoryBudget& budget) : memory_(budget) {}

  // `client` must not be here, and `keys` not empty; they may repeat. Returns
  // ResourceExhausted, and leaves the client out, if the budget has no room.
  absl::Status Enter(ServedClient& client,
                     const std::vector<std::string>& keys);

  // Does nothing for a client that is not here.
  void Leave(ServedClient& client);

  // Calls `key` for those in its line, in order of arrival, until `most` have
  // nothing left to wait for. These leave, and are returned.
  std::vector<ServedClient*> Call(const std::string& key,
                                  size_t most = SIZE_MAX);

 private:
  // Names one wait. Lines may hold the tickets of waits that have ended.
  using Ticket = uint64_t;

  struct Line {
    std::vector<Ticket> tickets;
    // How many waits point here.
    size_t users = 0;
  };
  using KeyAndLine = std::pair<const std::string, Line>;

  struct Wait {
    ServedClient* client = nullptr;
    std::vector<KeyAndLine*> lines;
    size_t uncalled = 0;
  };

  absl::Status Join(const std::string& key, Ticket ticket, Wait& wait);

  Reservation memory_;
  Ticket next_ticket_ = 0;
  absl::node_hash_map<std::string, Line> lines_;
  absl::flat_hash_map<Ticket, Wait> waits_;
  absl::flat_hash_map<ServedClient*, Ticket> tickets_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_TCPSTORE_KEY_WAITERS_H_
