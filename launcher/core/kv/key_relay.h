// The agent's side of proto/store.proto, for one generation: takes its clients'
// calls to the master, keeps their deadlines, and moves large values. Pure.
//
// key_relay.cc has the life of a call, and key_relay_pieces.cc the transfers.
#ifndef LAUNCHER_CORE_KV_KEY_RELAY_H_
#define LAUNCHER_CORE_KV_KEY_RELAY_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "launcher/core/kv/value_cache.h"
#include "proto/store.pb.h"

namespace muster {

class KeyRelay {
 public:
  // Bounds how long a heartbeat can wait behind pieces on the same stream.
  static constexpr size_t kMaxPiecesInFlight = 4;

  // One connection of one process.
  struct Client {
    uint64_t session = 0;
    uint32_t rank = 0;
    int32_t pid = 0;
  };

  // Neither may call back into the relay.
  using Send = std::function<void(const proto::StoreToMaster&)>;
  using Reply = std::function<void(uint64_t session, uint64_t request_id,
                                   absl::StatusOr<proto::StoreReply>)>;

  KeyRelay(size_t cache_bytes, Send send, Reply reply);

  void OnRequest(const Client& client, uint64_t request_id,
                 const proto::StoreRequest& request, absl::Duration timeout,
                 absl::Time now);
  // Also gives back a lock that the request has just been told it has.
  void OnCancel(uint64_t session, uint64_t request_id);
  void OnSessionClosed(uint64_t session);
  void OnMessage(proto::StoreToAgent message);

  // What was sent may have been lost with the stream to the master.
  void Resend();
  // Ends the calls that wait for other ranks, present and future. The rest
  // still work, so that a worker can record what it saved.
  void FailWaits(const absl::Status& failure);

  void Tick(absl::Time now);
  absl::Time next_tick() const;

 private:
  enum class Stage {
    kAsking,       // the master has yet to answer
    kUploading,    // it takes pieces, and will then answer
    kDownloading,  // it has answered, and keeps the value for us
    kServing,      // the client reads the value, and the master is done
    kHolding,      // a lock, or a run-once
    kReleasing,    // until the call that releases it is over
  };

  struct Call {
    uint64_t id = 0;
    Client client;
    proto::StoreRequest request;
    uint64_t request_id = 0;  // the client's latest
    bool reply_owed = true;
    Stage stage = Stage::kAsking;
    absl::Duration timeout;
    absl::Time deadline = absl::InfiniteFuture();
    bool timed_out = false;  // and the master has been asked why

    std::shared_ptr<Copy> copy;
    uint64_t version = 0;
    size_t next_piece = 0;  // to send to the master, or to the client
  };

  // key_relay.cc
  void Ask(const Call& call);
  void OnReply(Call& call, proto::StoreReply reply);
  void Answer(Call& call, absl::StatusOr<proto::StoreReply> reply);
  void Finish(Call& call, absl::StatusOr<proto::StoreReply> reply);
  void Close(Call& call);
  void CloseIf(const std::function<bool(Call&)>& condition);
  void SetDeadline(Call& call, absl::Time deadline);
  // Returns the call by which the session holds `key`, or 0.
  uint64_t BeginRelease(uint64_t session, const Key& key);
  void Tell(proto::StoreToMaster message);
  void AfterEvent();

  // key_relay_pieces.cc
  void OnStep(uint64_t session, uint64_t request_id,
              const proto::StoreRequest& step);
  void BeginUpload(Call& call, size_t first_piece);
  void BeginDownload(Call& call, const proto::StoreReply& reply);
  void OnPiece(std::string piece);
  void BeginServing(Call& call);
  void ServePiece(Call& call);
  void MovePieces();
  bool MovePiece(Call& call);

  Send send_;
  Reply reply_;
  ValueCache cache_;
  absl::Status failure_;

  std::map<uint64_t, Call> calls_;
  uint64_t last_call_ = 0;
  std::set<std::pair<absl::Time, uint64_t>> deadlines_;

  uint64_t epoch_ = 0;
  // Closed calls. The master is told with the next message, or at once if that
  // frees something, such as a lock.
  std::vector<uint64_t> closed_;
  bool closed_is_urgent_ = false;

  std::deque<uint64_t> transfers_;  // calls, which take turns
  // What each piece under way is for; null for an upload.
  std::deque<std::shared_ptr<Copy>> in_flight_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_KV_KEY_RELAY_H_
