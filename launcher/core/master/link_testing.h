#ifndef LAUNCHER_CORE_MASTER_LINK_TESTING_H_
#define LAUNCHER_CORE_MASTER_LINK_TESTING_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/links/outliers.h"
#include "launcher/core/master/generation.h"
#include "launcher/core/master/job_state.h"
#include "proto/control.pb.h"

namespace muster {

// Has the members of a generation that has ended test the links between them.
// They first open a port, and then each measures some of its links.
class LinkTesting {
 public:
  LinkTesting(JobState& job, const Generation& generation, absl::Time now);

  // Tells a node its part, if it has one.
  void Direct(const NodeRecord& node) const;
  // Returns whether the test is over.
  bool Advance(absl::Time now);

  // Makes the bad links the verdict's cause, if there are any, and holds them
  // against one node each.
  void Judge(proto::Verdict& verdict) const;

 private:
  // Null unless that member has answered this test.
  const proto::LinkResults* ResultsOf(size_t node_rank) const;
  // Those whose two ends have both finished.
  std::vector<MeasuredLink> Links() const;
  void DirectAll() const;
  void Suspect(size_t node_rank, const std::string& why) const;
  // Which end of a bad link is to make room for a spare.
  size_t EndToReplace(size_t a, size_t b) const;

  JobState& job_;
  const std::vector<Generation::Member>& members_;
  const Generation& generation_;
  const uint64_t key_;
  bool measuring_ = false;
  absl::Time deadline_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_MASTER_LINK_TESTING_H_
