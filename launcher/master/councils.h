// The quorum that a master needs under --failover.
//
// Each round has a council: its members, or an even sample of them in a large
// job. A master needs a majority of the last council that started a generation,
// and of every later one, since it cannot know whether that one started too.
// Exactly half will do if it has the first seat.
#ifndef LAUNCHER_MASTER_COUNCILS_H_
#define LAUNCHER_MASTER_COUNCILS_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/time/time.h"
#include "launcher/master/roster.h"
#include "proto/control.pb.h"

namespace muster {

class Councils {
 public:
  static constexpr size_t kMaxSeats = 15;

  explicit Councils(uint64_t master_id) : master_id_(master_id) {}

  const std::vector<proto::Council>& list() const { return list_; }

  // Adds what a node knows. Returns whether any council was news.
  bool Merge(const google::protobuf::RepeatedPtrField<proto::Council>& known);

  // The life of this master's own council: proposed, then started or withdrawn.
  void Propose(const std::vector<NodeRecord*>& members, NodeId host);
  void Start();
  void Withdraw();

  void MarkDeparted(NodeId node);

  // Both hold trivially while there is no council.
  bool HasQuorum(const std::function<bool(NodeId)>& votes) const;
  // The latest time at which a quorum is known to have followed this master.
  absl::Time QuorumTime(const Roster& roster) const;

 private:
  void DropSuperseded();

  uint64_t master_id_;
  uint64_t highest_epoch_ = 0;
  std::vector<proto::Council> list_;  // by epoch; only the first has started
};

}  // namespace muster

#endif  // LAUNCHER_MASTER_COUNCILS_H_
