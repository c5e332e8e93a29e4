// The master's half of a diagnosis: compares the calls of all ranks.
#ifndef LAUNCHER_CORE_DIAGNOSIS_JOB_CALLS_H_
#define LAUNCHER_CORE_DIAGNOSIS_JOB_CALLS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "proto/control.pb.h"

namespace muster {

// What the nodes of one generation have reported. It points into what it is
// given, and must not outlive that.
class JobCalls {
 public:
  using Report = proto::CallSummary::Rank;

  struct Rank {
    bool idle() const {
      return report != nullptr && report->state() == Report::IDLE;
    }
    bool exited() const {
      return report != nullptr && report->state() == Report::EXITED;
    }
    bool unsure() const {
      return report != nullptr && report->state() == Report::UNSURE;
    }

    const std::string* host = nullptr;
    const Report* report = nullptr;
    bool waits = false;  // it is idle, with a call under way
    // For the caller to fill in.
    absl::Duration idle_for;
    bool silent = false;  // it has shown no life for the hang timeout
  };

  struct Group {
    struct Entry {
      uint32_t rank = 0;
      const proto::CallSummary::Call* call = nullptr;
    };

    const proto::CallSummary::Group* identity = nullptr;
    // Of the members that have reported the group.
    std::vector<std::pair<uint32_t, const proto::CallSummary::Position*>>
        positions;
    std::map<uint64_t, std::vector<Entry>> calls;  // by number
  };

  explicit JobCalls(uint32_t world_size) : ranks_(world_size) {}

  // Skips whatever in `summary` is not about this node's ranks.
  void AddNode(const std::string& host, uint32_t first_rank, uint32_t workers,
               const proto::CallSummary& summary);

  std::vector<Rank>& ranks() { return ranks_; }
  const std::vector<Rank>& ranks() const { return ranks_; }
  const std::vector<Group>& groups() const { return groups_; }

  // Ascending.
  std::vector<uint32_t> Members(const Group& group) const;
  proto::RankSet WithHosts(std::vector<uint32_t> ranks) const;
  // `ranks` in the call of that group.
  proto::Diagnosis::Side SideOf(std::vector<uint32_t> ranks, const Group& group,
                                const proto::CallSummary::Call& call) const;

 private:
  std::vector<Rank> ranks_;
  std::vector<Group> groups_;
  absl::flat_hash_map<absl::string_view, size_t> group_indices_;
};

// Each finds nothing if the kind, or the set of ranks, of its result is empty.

struct Wait {
  proto::Diagnosis diagnosis;
  bool is_hang = false;
  // All members have come, with different calls, so it can never end.
  bool is_hopeless = false;
};

// A collective on which members disagree. Unless `any_ended`, one of them must
// still be in it.
Wait FindMismatch(const JobCalls& job, bool any_ended);

// Follows who waits for whom. Of several waits, it returns one that is a hang
// if there is any, and else the longest.
Wait FindWait(const JobCalls& job, absl::Duration hang_timeout);

// `known` are slow already, and stay so on less evidence. They ascend.
proto::SlowRanks FindSlowRanks(const JobCalls& job,
                               const std::vector<uint32_t>& known);

}  // namespace muster

#endif  // LAUNCHER_CORE_DIAGNOSIS_JOB_CALLS_H_
