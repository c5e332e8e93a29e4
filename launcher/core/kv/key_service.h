// The master's side of proto/store.proto, for one generation. Pure, and without
// a clock: agents keep the deadlines.
//
// key_service.cc has the life of a call, key_service_values.cc the operations
// on keys, key_service_turns.cc locks, run-once and barriers, and
// key_service_saving.cc what a standing master remembers of calls.
#ifndef LAUNCHER_CORE_KV_KEY_SERVICE_H_
#define LAUNCHER_CORE_KV_KEY_SERVICE_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "launcher/core/kv/key_table.h"
#include "proto/store.pb.h"

namespace muster {

class KeyService {
 public:
  using Send = std::function<void(uint64_t node, const proto::StoreToAgent&)>;
  // "ranks 2-3 on gpu17", of those for which the argument holds.
  using NameRanks =
      std::function<std::string(const std::function<bool(uint32_t)>&)>;

  // `table` must outlive the service.
  KeyService(KeyTable& table, uint32_t world_size, Send send,
             NameRanks name_ranks);

  void OnMessage(uint64_t from, proto::StoreToMaster message);
  // The rank has finished its work, and will reach no barrier.
  void OnRankGone(uint32_t rank);
  // Ends the node's calls, and so frees its locks.
  void OnNodeGone(uint64_t node);

  // Restores a call saved before a restart, once the table has its keys. False
  // if the record is malformed.
  bool Restore(const Record& record);

  size_t open_calls() const;

 private:
  struct Call {
    uint64_t node = 0;
    uint64_t id = 0;
    proto::StoreRequest request;
    uint32_t rank = 0;
    int32_t pid = 0;
    std::optional<proto::StoreToAgent> answer;
    std::optional<Value> upload;  // once there is room for it
    std::shared_ptr<const Value> download;
    bool saved = false;
  };

  struct Node {
    uint64_t epoch = 0;
    std::map<uint64_t, Call> calls;
  };

  struct Barrier {
    uint32_t needed = 0;
    std::multimap<uint32_t, Call*> waiting;  // by rank
    uint32_t ranks_waiting = 0;
    std::set<uint32_t> gave_up;
    std::string absentees;  // as last told, unless a rank has come since
  };

  // key_service.cc
  void OnBegin(uint64_t node, uint64_t id,
               const proto::StoreToMaster::Call& begin);
  void Execute(Call& call);
  void TimeOut(Call& call, const std::string& timeout);
  // Takes the call out of whatever it waits for or holds.
  void Withdraw(Call& call);
  void CloseAllBut(Node& node, const std::set<uint64_t>& open);
  void Answer(Call& call, const absl::StatusOr<proto::StoreReply>& reply);
  void Tell(uint64_t node, uint64_t id, proto::StoreToAgent message);
  static proto::StoreReply YesOrNo(bool yes);

  // key_service_saving.cc
  void Save(Call& call);
  void Unsave(Call& call);

  // key_service_values.cc
  void Set(Call& call);
  void AdmitUploads();
  void AskForPieces(const Call& call);
  void OnUpload(Call& call, proto::StoreToMaster::Piece piece);
  void EndUpload(Call& call);
  bool ConditionHolds(const proto::StoreRequest& request) const;
  absl::StatusOr<proto::StoreReply> Write(const proto::StoreRequest& request,
                                          Value value);
  void Get(Call& call);
  absl::StatusOr<proto::StoreReply> Add(const proto::StoreRequest& request);
  absl::StatusOr<proto::StoreReply> Delete(const proto::StoreRequest& request);
  absl::StatusOr<proto::StoreReply> Page(const proto::StoreRequest& request);

  // key_service_turns.cc
  void Claim(Call& call);
  absl::StatusOr<proto::StoreReply> Release(const Call& call);
  void LeaveQueue(Call& call);
  std::string Holder(const Key& key) const;
  void Arrive(Call& call);
  void LeaveBarrier(Call& call);
  void FailIfDeserted(const std::string& name);
  void EndBarrier(const std::string& name,
                  const absl::StatusOr<proto::StoreReply>& reply);
  const std::string& Absentees(const std::string& name);

  KeyTable& table_;
  const uint32_t world_size_;
  Send send_;
  NameRanks name_ranks_;

  // The members below point to these calls, until Withdraw.
  std::map<uint64_t, Node> nodes_;

  // The calls that wait for each key, by node and call id.
  std::map<Key, std::map<std::pair<uint64_t, uint64_t>, Call*>> readers_;
  std::deque<Call*> uploads_waiting_;
  size_t uploading_bytes_ = 0;

  // For a lock or a run-once. The first has it, and the others wait.
  std::map<Key, std::deque<Call*>> queues_;
  std::map<std::string, Barrier> barriers_;
  std::set<uint32_t> gone_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_KV_KEY_SERVICE_H_
