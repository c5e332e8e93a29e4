// The quorum that a master needs under --failover.
//
// Each round has a voter set: its members, or an even sample of them in a large
// job. A master needs a majority of the last voter set that started a
// generation, and of every later one, since it cannot know whether that one
// started too. Exactly half will do if it has the first voter.
#ifndef LAUNCHER_CORE_MASTER_VOTER_SETS_H_
#define LAUNCHER_CORE_MASTER_VOTER_SETS_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/time/time.h"
#include "launcher/core/master/roster.h"
#include "proto/control.pb.h"

namespace muster {

class VoterSets {
 public:
  static constexpr size_t kMaxVoters = 15;

  // `origin_us` is for a job that this master begins.
  VoterSets(uint64_t master_id, int64_t origin_us)
      : master_id_(master_id), origin_us_(origin_us) {}

  // Up to kMaxVoters of the members, with the master's node first.
  static std::vector<NodeRecord*> Choose(std::vector<NodeRecord*> members,
                                         NodeId host);

  // The job's identity; see OriginOf in job_rules.h.
  int64_t origin() const { return list_.empty() ? 0 : list_[0].origin_us(); }
  const std::vector<proto::VoterSet>& list() const { return list_; }

  // Adds what a node of this job knows. Returns whether any voter set was news.
  bool Merge(const VoterSetList& known);

  // The life of this master's own voter set: proposed, then started or
  // withdrawn.
  void Propose(const std::vector<NodeRecord*>& members, NodeId host);
  void Start();
  void Withdraw();

  void MarkDeparted(NodeId node);
  // Raises the version that travels with the departures.
  void NeedKeys(const proto::KeysVersion& version);
  proto::KeysVersion keys_needed() const;

  // Both hold trivially while there is no voter set.
  bool HasQuorum(const std::function<bool(NodeId)>& votes) const;
  // The latest time at which a quorum is known to have followed this master.
  absl::Time QuorumTime(const Roster& roster) const;

 private:
  void DropSuperseded();

  uint64_t master_id_;
  int64_t origin_us_;
  uint64_t highest_epoch_ = 0;
  std::vector<proto::VoterSet> list_;  // by epoch; only the first has started
};

}  // namespace muster

#endif  // LAUNCHER_CORE_MASTER_VOTER_SETS_H_
