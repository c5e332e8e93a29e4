// The nodes that a master knows.
#ifndef LAUNCHER_CORE_MASTER_ROSTER_H_
#define LAUNCHER_CORE_MASTER_ROSTER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "launcher/core/job_rules.h"
#include "proto/control.pb.h"

namespace muster {

// Identifies one stream. Never 0.
using LinkId = uint64_t;
// Streams from here up come from a standing master's own user, on its machine.
inline constexpr LinkId kFirstOwnerLink = LinkId{1} << 63;

struct NodeRecord {
  NodeId id() const { return hello.node_id(); }
  bool connected() const { return link != 0; }
  bool has_voted() const { return last_vote != absl::InfinitePast(); }
  bool leaving() const { return status.stop_signal() != 0; }

  // Whether it has joined and may have a place.
  bool eligible() const {
    return connected() && !leaving() && !awaits_rank && !drained &&
           !dismissed && status.unfit().empty();
  }

  // "gpu17 (pid 41822)"
  std::string Name() const;

  proto::Hello hello;
  proto::NodeStatus status;
  LinkId link = 0;
  uint64_t arrival = 0;
  absl::Time last_heard;
  absl::Time closed_at = absl::InfiniteFuture();
  std::optional<int64_t> last_beat_us;  // on the node's clock
  absl::Time last_vote = absl::InfinitePast();

  std::optional<uint32_t> last_node_rank;
  int first_failures = 0;
  int bad_links = 0;  // found so far, of which it was an end
  std::string fault;  // why a spare is to have its place
  bool drained = false;
  bool dismissed = false;  // on this stream, and has yet to confirm that
  bool confirmed_verdict = false;
  // Set until the static rank that it asks for is known to be free.
  bool awaits_rank = false;
  std::optional<absl::Time> holder_asked_at;
  std::string told;  // the last Waiting that it was sent
};

// Ordered, so that a simulation repeats exactly.
using Roster = std::map<NodeId, NodeRecord>;

// Why `hello` cannot join a job with these rules, naming both sides.
std::optional<std::string> Contradiction(const proto::Hello& hello,
                                         const proto::JobRules& rules,
                                         const std::string& master_host);

// Why `newcomer` is no spare of this job, though it has the job's id. It would
// report the success of work that is not its own.
std::optional<std::string> OtherJob(const proto::Hello& newcomer,
                                    const Roster& roster,
                                    const proto::JobRules& rules);

// Why `newcomer` cannot have the static rank that `holder` has.
std::string RankClash(const NodeRecord& holder, const NodeRecord& newcomer);

// "3 of 8 nodes have joined: gpu[16-18]. Missing: node ranks 3-7."
// `former_hosts` are those of the last generation, by node rank.
std::string Progress(const Roster& roster, const proto::JobRules& rules,
                     const std::vector<std::string>& former_hosts);

}  // namespace muster

#endif  // LAUNCHER_CORE_MASTER_ROSTER_H_
