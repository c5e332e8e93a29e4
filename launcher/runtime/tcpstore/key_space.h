// What each request of PyTorch's TCPStore protocol does. No sockets, no clock.
#ifndef LAUNCHER_RUNTIME_TCPSTORE_KEY_SPACE_H_
#define LAUNCHER_RUNTIME_TCPSTORE_KEY_SPACE_H_

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "launcher/runtime/tcpstore/key_waiters.h"
#include "launcher/runtime/tcpstore/outbox.h"
#include "launcher/runtime/tcpstore/request_parser.h"
#include "launcher/runtime/tcpstore/store_limits.h"

namespace muster {

// What the server keeps for one connection.
struct ServedClient {
  explicit ServedClient(MemoryBudget& budget) : replies(budget) {}

  Outbox replies;
  // The queue whose push woke this client alone, until its next request.
  std::optional<std::string> woken_for;
};

class KeySpace {
 public:
  // Both must outlive the key space.
  KeySpace(const StoreLimits& limits, MemoryBudget& budget);

  // Carries out a parsed request, and puts the replies that it causes into the
  // outboxes of their clients. After an error, which names cause and remedy,
  // the client must be disconnected.
  absl::Status Apply(ServedClient& client, StoreRequest request);

  // Ends the client's wait without a reply. Required before it is destroyed.
  void Forget(ServedClient& client);

  // The clients whose wait has been answered since the last call.
  std::vector<ServedClient*> TakeWoken() { return std::exchange(woken_, {}); }

 private:
  using Value = std::shared_ptr<StoredValue>;

  absl::Status Dispatch(ServedClient& client, StoreRequest& request);
  absl::Status Set(const std::string& key, std::string bytes);
  absl::Status Append(const std::string& key, std::string bytes);
  absl::Status CompareSet(const std::string& key, const std::string& expected,
                          std::string desired, Outbox& replies);
  absl::StatusOr<int64_t> Add(const std::string& key, int64_t delta);
  bool Delete(const std::string& key);
  void Get(const std::string& key, Outbox& replies) const;
  absl::Status Push(const std::string& key, std::string bytes);
  void Pop(const std::string& key, Outbox& replies);
  int64_t QueueLength(const std::string& key) const;
  absl::Status Wait(ServedClient& client, std::vector<std::string> keys);
  absl::Status Barrier(ServedClient& client, const StoreRequest& request);

  absl::StatusOr<Value> MakeValue(std::string bytes);
  bool Has(const std::string& key) const;
  void StopWaiting(ServedClient& client);
  void Wake(const std::vector<ServedClient*>& clients);
  void WakeOneFor(const std::string& queue);

  const StoreLimits& limits_;
  MemoryBudget& budget_;
  Reservation key_memory_;
  absl::flat_hash_map<std::string, Value> values_;
  // None is empty.
  absl::flat_hash_map<std::string, std::list<Value>> queues_;
  KeyWaiters for_keys_;
  KeyWaiters at_barriers_;
  std::vector<ServedClient*> woken_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_TCPSTORE_KEY_SPACE_H_
