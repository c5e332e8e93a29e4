#include "launcher/core/master/forming.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/host_list.h"
#include "launcher/base/wording.h"
#include "launcher/core/master/members.h"

namespace muster {
namespace {

// Nodes that are left from an earlier master have all dialled within this time.
constexpr absl::Duration kRedialRound = absl::Milliseconds(500);

// How long to wait for more nodes once there are enough.
// Only a master that has yet to begin a round waits for more than enough nodes.
absl::Duration LastCall(const JobState& job,
                        const std::vector<NodeRecord*>& nodes) {
  const proto::JobRules& rules = job.rules;
  if (job.history.latest_round.round() > 0) return absl::ZeroDuration();
  // A successor expects the former nodes, except the master that it replaces.
  const size_t replaced = job.identity.at_endpoint ? 0 : 1;
  const size_t former = job.history.inherited_size;
  if (former > 0 && nodes.size() + replaced >= former)
    return absl::ZeroDuration();
  // A spare that came only after a short job would wait for a master in vain.
  const bool full =
      JobSize(nodes, rules) == JobSize(rules.max_nodes(), rules) &&
      nodes.size() >= rules.started_nodes();
  absl::Duration wait =
      full ? absl::ZeroDuration()
           : std::max(absl::Microseconds(rules.last_call_us()), kRedialRound);
  if (rules.failover() && job.voter_sets.list().empty()) {
    // The job may be alive elsewhere. A master there finds us within the
    // shorter time, and one that has yet to take over within the longer.
    wait = std::max(
        wait, full ? InviteInterval(rules) * 1.25 : 2 * LeaseWithMargin(rules));
  }
  return wait;
}

}  // namespace

absl::StatusOr<bool> Forming::Advance(JobState& job, absl::Time now) {
  const proto::JobRules& rules = job.rules;
  const std::vector<NodeRecord*> nodes = job.Candidates();
  const size_t candidates = nodes.size();
  const size_t full = JobSize(rules.max_nodes(), rules);
  awaited_nodes_ = full - std::min(candidates, full);
  const auto joined = [&] {
    return Progress(job.roster, rules, job.history.former_hosts);
  };
  const auto wait = [&](absl::FunctionRef<std::string()> why) {
    progress_.Show(job, why, now);
    return false;
  };

  // Without a quorum the job may live on elsewhere, so it is not ours to end.
  const bool quorum = job.HasQuorum();
  const bool enough = JobSize(nodes, rules) > 0;
  const bool has_keys = !job.key_copies || job.key_copies->Recover();
  former_job_wait_ = FormerJobWait(job, now);
  if (too_few_.HeldFor(quorum && !enough && !job.roster.empty(),
                       job.TimeForNodes(), now, job.alarm)) {
    if (job.HasAllItWillGet()) {
      return absl::UnavailableError(absl::StrCat(
          joined(),
          " The scheduler starts no replacement. To outlast a loss, allocate "
          "more nodes than --nnodes, or give it a range."));
    }
    return absl::UnavailableError(absl::StrFormat(
        "after %s, %s Check that muster is running there and can reach %s, or "
        "raise the join timeout.",
        Brief(JoinTimeout(rules)), joined(), job.identity.host));
  }
  const bool no_copy = !has_keys && !job.key_copies->fetching();
  if (without_keys_.HeldFor(quorum && !has_keys, JoinTimeout(rules), now,
                            job.alarm)) {
    return absl::DataLossError(absl::StrFormat(
        "the job has keys that were written to last for the job, and after %s "
        "its new master has found no copy of them on any node. Start all nodes "
        "again, to begin with an empty store.",
        Brief(JoinTimeout(rules))));
  }
  if (!quorum || !enough) {
    last_call_.Reset();
    return wait([&] {
      return quorum ? joined()
                    : absl::StrCat(Count(candidates, "node"),
                                   " in contact, which is no quorum.");
    });
  }

  const absl::Duration last_call = LastCall(job, nodes);
  const bool last_call_is_over =
      last_call_.HeldFor(true, last_call, now, job.alarm);
  if (!former_job_wait_.empty()) return wait([&] { return former_job_wait_; });
  if (!has_keys) {
    return wait([&] {
      return no_copy ? "for a node that has a copy of the job's keys."
                     : "for the job's keys to reach its new master.";
    });
  }
  if (!last_call_is_over) {
    return wait([&] {
      if (JobSize(nodes, rules) >= full && candidates < rules.started_nodes())
        return absl::StrCat("up to ", Brief(last_call),
                            " for the job's spares.");
      return JobSize(nodes, rules) >= full
                 ? "for the nodes of an earlier master, if there are any."
                 : absl::StrFormat(
                       "%s Allowing %s for more nodes to join, up to %d.",
                       joined(), Brief(last_call), rules.max_nodes());
    });
  }
  if (job.alarm.Reached(job.history.no_round_before, now)) return true;
  return job.history.latest_round.round() == 0 &&
         wait([] { return kAwaitingOldLeases; });
}

void Forming::Postpone(absl::Duration gap, absl::Time now) {
  for (Stopwatch* stopwatch : {&too_few_, &last_call_, &without_keys_,
                               &marked_hosts_absent_, &former_job_gone_}) {
    stopwatch->Postpone(gap, now);
  }
}

// A master that has found a mark begins no new job while the marked one may be
// out of reach rather than gone. A new node from each marked host shows that it
// is gone. Returns what to tell the nodes, or nothing if the wait is over.
std::string Forming::FormerJobWait(JobState& job, absl::Time now) {
  const std::vector<std::string>& marked = job.history.marked_hosts;
  if (marked.empty() || job.history.latest_round.round() > 0 ||
      (job.rules.failover() ? !job.voter_sets.list().empty()
                            : job.history.inherited)) {
    return "";
  }
  std::set<std::string> absent(marked.begin(), marked.end());
  for (const auto& [id, node] : job.roster) absent.erase(node.hello.host());
  const absl::Duration limit = JoinTimeout(job.rules);
  const bool gone = marked_hosts_absent_.HeldFor(true, limit, now, job.alarm) ||
                    absent.empty();
  if (former_job_gone_.HeldFor(
          gone,
          job.rules.failover() ? 2 * LeaseWithMargin(job.rules) : kRedialRound,
          now, job.alarm)) {
    return "";
  }
  if (gone) return kAwaitingOldLeases;
  return absl::StrFormat(
      "this job ran here before, and may still be running on %s. Allowing %s "
      "to hear from there. To start a new job at once, give another --rdzv-id, "
      "or delete this job's file in ~/.local/state/muster/endpoints.",
      BriefHosts({absent.begin(), absent.end()}), Brief(limit));
}

}  // namespace muster
