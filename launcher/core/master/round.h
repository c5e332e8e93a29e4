// One attempt to begin a generation: the chosen nodes run their preflight, and
// node rank 0 opens the store.
#ifndef LAUNCHER_CORE_MASTER_ROUND_H_
#define LAUNCHER_CORE_MASTER_ROUND_H_

#include <cstdint>
#include <map>
#include <vector>

#include "absl/time/time.h"
#include "launcher/core/job_rules.h"
#include "launcher/core/master/roster.h"
#include "proto/control.pb.h"

namespace muster {

class Round {
 public:
  // `prepare` has the round's number, its generation and the restart count.
  Round(uint64_t master_id, proto::Prepare prepare,
        const std::vector<NodeRecord*>& members, absl::Time now);

  uint64_t number() const { return prepare_.round(); }
  absl::Time began() const { return began_; }
  proto::Prepare PrepareFor(NodeId node) const;

  // By node rank; empty if any of them can no longer take part.
  std::vector<NodeRecord*> Members(Roster& roster) const;

  bool IsReady(const NodeRecord& node) const;

 private:
  bool IsIn(const NodeRecord& node, proto::NodeStatus::Phase phase) const;

  uint64_t master_id_;
  proto::Prepare prepare_;
  std::map<NodeId, uint32_t> node_ranks_;
  absl::Time began_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_MASTER_ROUND_H_
