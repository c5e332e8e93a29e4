// The way from waiting nodes to a generation.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/host_list.h"
#include "launcher/base/wording.h"
#include "launcher/core/master/job.h"
#include "launcher/core/master/placement.h"

namespace muster {
namespace {

// A job that forms within this time prints nothing.
constexpr absl::Duration kProgressInterval = absl::Seconds(2);
// Or else the reports to a large job would slow its forming.
constexpr absl::Duration kProgressIntervalPerNode = absl::Milliseconds(1);
// Nodes that are left from an earlier master have all dialled within this time.
constexpr absl::Duration kRedialRound = absl::Milliseconds(500);

std::vector<std::string> HostsOf(const std::vector<NodeRecord*>& nodes) {
  std::vector<std::string> hosts;
  hosts.reserve(nodes.size());
  for (const NodeRecord* node : nodes) hosts.push_back(node->hello.host());
  return hosts;
}

}  // namespace

void Job::Form(absl::Time now) {
  if (round_) AdvanceRound(now);
  if (round_ || generation_ || closed_) return;

  const std::vector<NodeRecord*> candidates = Candidates();
  const bool quorum = HasQuorum();
  const bool enough = JobSize(candidates.size(), rules_) > 0;
  const size_t full = JobSize(rules_.max_nodes(), rules_);
  awaited_nodes_ = full - std::min(candidates.size(), full);
  // Without a quorum the job may live on elsewhere, so it is not ours to end.
  if (too_few_.HeldFor(quorum && !enough && !roster_.empty(),
                       JoinTimeout(rules_), now, alarm_)) {
    return FailToForm(
        absl::StrFormat("after %s, %s Check that muster is running there and "
                        "can reach %s, or raise the join timeout.",
                        Brief(JoinTimeout(rules_)),
                        Progress(roster_, rules_, former_hosts_),
                        identity_.host),
        now);
  }
  if (!quorum || !enough) {
    last_call_.Reset();
    const auto progress = [&] {
      return quorum ? Progress(roster_, rules_, former_hosts_)
                    : absl::StrCat(Count(candidates.size(), "node"),
                                   " in contact, which is no quorum.");
    };
    return ShowProgress(progress, now);
  }
  if (!LastCallIsOver(candidates.size(), now)) {
    return ShowProgress(
        [&] {
          return absl::StrCat(Progress(roster_, rules_, former_hosts_),
                              " Last call for up to ", rules_.max_nodes(), ".");
        },
        now);
  }
  if (alarm_.Reached(no_round_before_, now)) {
    BeginRound(candidates, now);
  } else if (latest_round_.round() == 0) {
    ShowProgress(
        [] { return "for the leases of the former master to run out."; }, now);
  }
}

// Only a master that has yet to start a generation waits for more than enough.
bool Job::LastCallIsOver(size_t candidates, absl::Time now) {
  if (latest_round_.round() > 0) return true;
  // A successor expects the former nodes, except the master that it replaces.
  const size_t replaced = identity_.at_endpoint ? 0 : 1;
  if (inherited_size_ > 0 && candidates + replaced >= inherited_size_) {
    return true;
  }
  const bool full =
      JobSize(candidates, rules_) == JobSize(rules_.max_nodes(), rules_);
  absl::Duration wait =
      full ? absl::ZeroDuration()
           : std::max(absl::Microseconds(rules_.last_call_us()), kRedialRound);
  if (rules_.failover() && voter_sets_.list().empty()) {
    // The job may be alive elsewhere. A master there finds us within the
    // shorter time, and one that has yet to take over within the longer.
    wait = std::max(wait, full ? InviteInterval(rules_) * 1.25
                               : 2 * LeaseWithMargin(rules_));
  }
  return last_call_.HeldFor(true, wait, now, alarm_);
}

void Job::BeginRound(const std::vector<NodeRecord*>& candidates,
                     absl::Time now) {
  const std::vector<NodeRecord*> members = ChooseMembers(candidates, rules_);
  for (const std::string& swap : Swaps(candidates, members)) Notify(swap);
  latest_round_.set_round(latest_round_.round() + 1);
  latest_round_.set_generation(generations_ + 1);
  latest_round_.set_restarts_used(restarts_used_);
  round_.emplace(identity_.master_id, latest_round_, members, now);
  if (rules_.failover()) {
    voter_sets_.Propose(members, identity_.host_node);
    PublishQuorum();
  }
  if (const auto warning = RepeatedRanks(members);
      warning && !std::exchange(warned_of_ranks_, true)) {
    Notify(*warning);
  }
  for (const auto& [id, node] : roster_) Direct(node, now);
  AdvanceRound(now);
}

void Job::AdvanceRound(absl::Time now) {
  if (!round_) return;
  const Round& round = *round_;
  const std::vector<NodeRecord*> members = round.Members(roster_);
  if (members.empty() || !HasQuorum()) return AbandonRound();

  std::vector<NodeRecord*> unready = members;
  std::erase_if(unready,
                [&](NodeRecord* node) { return round.IsReady(*node); });
  awaited_nodes_ = unready.size();
  const bool quorum_is_ready = voter_sets_.HasQuorum([&](NodeId id) {
    return roster_.contains(id) && round.IsReady(roster_.at(id));
  });
  if (unready.empty() && quorum_is_ready) return StartGeneration(members, now);

  // Under a new master, nodes first wait out the leases of the old one.
  const absl::Duration limit =
      JoinTimeout(rules_) + (inherited_size_ > 0 ? 2 * LeaseWithMargin(rules_)
                                                 : absl::ZeroDuration());
  if (!alarm_.Reached(round.began() + limit, now)) {
    return ShowProgress(
        [&] {
          return absl::StrCat(
              "not ready yet: ",
              unready.empty() ? "a quorum" : BriefHosts(HostsOf(unready)),
              ". A node waits for its --preflight, and for old workers "
              "to be gone.");
        },
        now);
  }
  for (NodeRecord* node : unready) {
    node->status.set_unfit(absl::StrCat("it was not ready after ", Brief(limit),
                                        ". Check its --preflight."));
  }
  AbandonRound();
  SeeOffIdleNodes(now);
  alarm_.RingNow();
}

void Job::AbandonRound() {
  round_.reset();
  voter_sets_.Withdraw();
}

void Job::StartGeneration(const std::vector<NodeRecord*>& members,
                          absl::Time now) {
  proto::Start shared;
  shared.set_round(latest_round_.round());
  shared.set_generation(++generations_);
  shared.set_restarts_used(restarts_used_);
  shared.set_max_restarts(rules_.max_restarts());
  round_.reset();
  OpenExchange(generation_.emplace(members, Assign(members, shared), now));
  if (rules_.failover()) {
    voter_sets_.Start();
    PublishQuorum();
  }

  too_few_.Reset();
  last_call_.Reset();
  unexplained_.Reset();
  stop_sent_.clear();
  former_hosts_.clear();
  for (auto& [id, node] : roster_) node.last_node_rank.reset();
  for (NodeRecord* node : members) {
    node->last_node_rank = former_hosts_.size();
    node->told.clear();
    former_hosts_.push_back(node->hello.host());
    Direct(*node, now);
  }
  nodes_.PublishStart(generations_);
  if (identity_.observer != nullptr) {
    identity_.observer->OnGenerationStarted(
        generation_->members().front().start);
  }
  // The members have new deadlines, and the others are spares now.
  alarm_.RingNow();
}

void Job::OpenExchange(const Generation& generation) {
  exchange_.emplace(generation, keys_,
                    [this](NodeId id, const proto::MasterMessage& message) {
                      const auto node = roster_.find(id);
                      if (node != roster_.end())
                        nodes_.Send(node->second, message);
                    });
}

// The text is dear to make, so it is made only when it may be shown.
void Job::ShowProgress(absl::FunctionRef<std::string()> progress,
                       absl::Time now) {
  const absl::Duration interval =
      std::max(kProgressInterval, kProgressIntervalPerNode * roster_.size());
  if (!unexplained_.HeldFor(!roster_.empty(), interval, now, alarm_)) return;
  unexplained_.Reset();
  const std::string text = progress();
  for (auto& [id, node] : roster_) {
    if (!node.contests) TellWaiting(node, text, /*spare=*/false);
  }
}

void Job::FailToForm(const std::string& detail, absl::Time now) {
  proto::Verdict verdict = NewVerdict(now);
  verdict.set_cause(proto::Verdict::NOT_FORMED);
  verdict.set_exit_status(kExitUnavailable);
  verdict.set_detail(detail);
  for (const std::string& note : kept_out_) {
    if (note != detail) verdict.add_notes(note);
  }
  verdict.set_final(true);
  Announce(std::move(verdict));
}

}  // namespace muster
