// A job and its ranks at one moment.
#ifndef LAUNCHER_OBSERVE_STATUS_JOB_STATUS_H_
#define LAUNCHER_OBSERVE_STATUS_JOB_STATUS_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "proto/steering.pb.h"

namespace muster::remote_control {

enum class RankState {
  kStarting,
  kRunning,
  kSlow,
  kFrozen,
  kStopping,
  kExited,
  kUnknown,  // its node did not answer, or was not asked
};

struct SeenRank {
  uint32_t number = 0;
  int node = 0;  // index in the JobView
  RankState state = RankState::kUnknown;
  proto::RankReport report;  // empty if there was none
};

struct JobStatus {
  const std::string& HostOf(const SeenRank& rank) const {
    return job.nodes(rank.node).host();
  }

  proto::JobView job;
  std::vector<SeenRank> ranks;  // ascending
  std::set<uint64_t> silent_nodes;
  std::string refusal;  // why the nodes were not asked
};

// `answers` are by node id.
JobStatus MakeJobStatus(
    proto::JobView job,
    const std::map<uint64_t, proto::SteeringReply::Ranks>& answers);

// One sample cannot tell a stuck rank from one that is about to end a long
// step, as the others just have. So a rank is slow once it has stayed behind
// for kPatience. docs/guide/job-control.md states the rule.
class SlowRankFinder {
 public:
  static constexpr absl::Duration kPatience = absl::Seconds(2);

  // Marks the slow ranks. Returns whether a later sample may find more.
  bool Mark(JobStatus& status, absl::Time now);

 private:
  uint32_t generation_ = 0;
  std::map<uint32_t, absl::Time> behind_since_;
};

// These are also the words of the JSON.
std::string NameOf(RankState state);
std::string NameOf(proto::JobView::State state);
std::string NameOf(proto::JobView::Node::Place place);

}  // namespace muster::remote_control

#endif  // LAUNCHER_OBSERVE_STATUS_JOB_STATUS_H_
