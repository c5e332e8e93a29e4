// The master's side of the worker library's meetings, and its way to the store,
// for one generation. Every request may be repeated.
#ifndef LAUNCHER_CORE_MASTER_EXCHANGE_H_
#define LAUNCHER_CORE_MASTER_EXCHANGE_H_

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "common/rank_set.h"
#include "launcher/core/kv/key_table.h"
#include "launcher/core/master/generation.h"
#include "proto/control.pb.h"

namespace muster {

class KeyService;

class Exchange {
 public:
  using Reply = std::function<void(NodeId, const proto::MasterMessage&)>;

  // `generation` and `keys` must outlive the exchange.
  Exchange(const Generation& generation, KeyTable& keys, Reply reply);
  ~Exchange();

  void OnRequest(const Generation::Member& from,
                 const proto::ExchangeRequest& request);
  // All of the node's workers have finished their work.
  void OnNodeDone(const Generation::Member& member);
  // None of the node's processes is left.
  void OnNodeEnded(NodeId node);
  // Takes up a call or a meeting of a standing master's last run. False if the
  // record is neither.
  bool Restore(const Record& record);

 private:
  struct MeetingKey {
    std::string name;
    uint64_t group = 0;
    uint64_t number = 0;

    auto operator<=>(const MeetingKey&) const = default;
  };

  struct Meeting {
    bool Awaits(uint32_t rank) const {
      return members.Contains(rank) && !attendees.contains(rank);
    }

    std::map<uint32_t, proto::ExchangeRequest::Attendee> attendees;
    std::set<NodeId> nodes;
    RankSet members;
  };

  void OnArrival(const Generation::Member& from,
                 const proto::ExchangeRequest::Arrival& arrival);
  void NoteGone(std::vector<uint32_t> ranks);
  void FailIfDeserted(const MeetingKey& key);
  absl::Status Check(const Meeting& meeting) const;
  void Finish(MeetingKey key, const absl::Status& status);

  // "ranks 2-3 on gpu17"
  std::string Name(const std::function<bool(uint32_t rank)>& included) const;
  proto::ExchangeReply NewReply(proto::ExchangeReply::Kind kind,
                                const std::string& name,
                                const absl::Status& status) const;

  const Generation& generation_;
  JobStorage* const storage_;
  Reply reply_;

  std::map<MeetingKey, Meeting> open_;
  // For a node that is late or asks again.
  std::map<MeetingKey, proto::MasterMessage> results_;
  std::set<uint32_t> gone_;

  std::unique_ptr<KeyService> store_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_MASTER_EXCHANGE_H_
