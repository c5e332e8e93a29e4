#ifndef LAUNCHER_CORE_MASTER_PREPARING_H_
#define LAUNCHER_CORE_MASTER_PREPARING_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "absl/time/time.h"
#include "launcher/core/master/job_state.h"
#include "launcher/core/master/roster.h"
#include "proto/control.pb.h"

namespace muster {

// The phase of a round, which is one attempt to begin a generation: the chosen
// nodes run their preflight, and node rank 0 opens PyTorch's store.
class Preparing {
 public:
  enum class Outcome { kWaiting, kReady, kAbandoned };

  // Begins the job's next round. `members` go by node rank.
  Preparing(JobState& job, const std::vector<NodeRecord*>& members,
            absl::Time now);

  // Tells a node its part in the round.
  void Direct(const JobState& job, const NodeRecord& node) const;
  Outcome Advance(JobState& job, absl::Time now);
  // Extends the wait by `gap`, the time for which the job was suspended.
  void Postpone(absl::Duration gap, absl::Time now) {
    began_ = std::min(began_ + gap, now);
  }

  // By node rank; empty if any of them can no longer take part.
  std::vector<NodeRecord*> Members(const JobState& job) const;
  // From how many nodes a message is needed, as of the last Advance.
  size_t awaited_nodes() const { return awaited_nodes_; }

 private:
  std::map<NodeId, uint32_t> node_ranks_;
  bool one_machine_;
  absl::Time began_;
  size_t awaited_nodes_ = 0;
  ProgressReport progress_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_MASTER_PREPARING_H_
