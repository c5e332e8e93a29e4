// The way from a running generation to a verdict, and nodes' ways out.
#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/base/wording.h"
#include "launcher/core/master/job.h"
#include "launcher/core/master/placement.h"

namespace muster {
namespace {

using proto::MasterMessage;
using proto::Verdict;

constexpr size_t kMaxNotes = 10;
constexpr size_t kMaxVerdictsKept = 10;

}  // namespace

void Job::Supervise(Generation& generation, absl::Time now) {
  for (const auto& [id, node] : roster_) {
    if (node.leaving() &&
        (generation.Find(id) != nullptr || id == identity_.host_node)) {
      generation.OnStopSignal(node);
    }
  }

  const size_t possible = JobSize(
      std::ranges::count_if(
          Candidates(),
          [](const NodeRecord* node) { return !node->status.unvetted(); }),
      rules_);
  const bool could_grow = possible > generation.members().size() &&
                          !generation.stop() && !generation.Finishing();
  const absl::Duration batching =
      possible == JobSize(rules_.max_nodes(), rules_)
          ? absl::ZeroDuration()
          : absl::Microseconds(rules_.last_call_us());
  if (last_call_.HeldFor(could_grow, batching, now, alarm_)) {
    generation.StopToGrow(possible);
  }

  generation.CheckForQuiet(now, alarm_);

  if (generation.stop() && stop_sent_.empty() &&
      identity_.observer != nullptr) {
    identity_.observer->OnStopping(generation.WhyStopping());
  }
  if (generation.Ended()) return Conclude(generation, now);
  if (const auto& stop = generation.stop()) {
    const std::string order = stop->SerializeAsString();
    if (std::exchange(stop_sent_, order) == order) return;
    for (const auto& [id, node] : roster_) {
      if (ActiveMember(id) != nullptr) Direct(node, now);
    }
    // Silence is tolerated for less long from here on.
    alarm_.RingNow();
    return;
  }
  for (auto& [id, node] : roster_) {
    if (generation.Find(id) != nullptr || !node.eligible()) continue;
    TellWaiting(node,
                could_grow ? "the job is running; this node joins it after "
                             "the last call."
                           : "the job is running; this node is a spare.",
                /*spare=*/true);
  }
}

void Job::Conclude(const Generation& generation, absl::Time now) {
  Verdict verdict = NewVerdict(now);
  const proto::Start& start = generation.members().front().start;
  verdict.set_generation(start.generation());
  verdict.set_restarts_used(start.restarts_used());
  const std::optional<NodeId> culprit = generation.Judge(verdict);
  if (culprit && roster_.contains(*culprit)) {
    ++roster_.at(*culprit).first_failures;
  }
  restart_policy_.Decide(rules_, now - generation.started_at(), verdict);

  bool anyone_stays = false;
  for (const auto& [id, node] : roster_) {
    anyone_stays = anyone_stays || !node.leaving();
    if (generation.Find(id) == nullptr) continue;
    if (node.status.ends_job()) verdict.set_final(true);
    if (!node.status.unfit().empty() &&
        std::cmp_less(verdict.notes_size(), kMaxNotes)) {
      verdict.add_notes(
          absl::StrCat(node.hello.host(), ": ", node.status.unfit()));
    }
  }
  if (!anyone_stays && !roster_.empty()) verdict.set_final(true);

  if (!verdict.final() && !HasQuorum()) {
    verdict.add_notes(
        "the nodes in contact here are no quorum, so they wait for the others");
  }

  restarts_used_ = std::max(restarts_used_, verdict.restarts_next());
  no_round_before_ = std::max(
      no_round_before_, now + absl::Microseconds(verdict.restart_delay_us()));
  exchange_.reset();
  keys_.EndGeneration();
  generation_.reset();
  Announce(std::move(verdict));
}

void Job::SeeOffIdleNodes(absl::Time now) {
  std::vector<NodeId> idle;
  for (const auto& [id, node] : roster_) {
    const bool in_generation =
        generation_ && (generation_->Find(id) != nullptr ||
                        (id == identity_.host_node && node.leaving()));
    if (!in_generation &&
        (node.leaving() || node.drained || !node.status.unfit().empty())) {
      idle.push_back(id);
    }
  }
  // The host goes last, since the master goes with it.
  std::ranges::stable_partition(
      idle, [this](NodeId id) { return id != identity_.host_node; });
  for (const NodeId id : idle) {
    if (closed_) return;
    const NodeRecord& node = roster_.at(id);
    if (node.leaving()) {
      SeeOffLeaver(node, now);
    } else {
      node.drained ? SeeOffDrained(node) : KeepOut(node, now);
    }
  }
}

void Job::SeeOffLeaver(const NodeRecord& node, absl::Time now) {
  const proto::NodeStatus& status = node.status;
  const bool is_host = node.id() == identity_.host_node;
  const bool ends_job = !generation_ && !node.contests &&
                        (status.ends_job() || !CanDoWithout(node));
  const int exit_status = ExitStatusForSignal(status.stop_signal());
  if (ends_job) {
    Verdict verdict = NewVerdict(now);
    verdict.set_cause(Verdict::INTERRUPTED);
    verdict.set_exit_status(exit_status);
    verdict.set_detail(absl::StrCat(node.hello.host(), " got ",
                                    SignalName(status.stop_signal())));
    verdict.set_final(true);
    return Announce(std::move(verdict));
  }
  Dismiss(node, exit_status,
          absl::StrCat("left the job on ", SignalName(status.stop_signal())));
  if (!is_host) return;

  closed_ = true;
  conclusion_.Clear();
  conclusion_.set_master_leaves(true);
  MasterMessage message;
  *message.mutable_conclusion() = conclusion_;
  Broadcast(message);
}

void Job::KeepOut(const NodeRecord& node, absl::Time now) {
  const std::string reason =
      absl::StrCat(node.hello.host(), " is kept out: ", node.status.unfit());
  if (!generation_ && !CanDoWithout(node)) return FailToForm(reason, now);

  // The host stays, for the master's sake.
  const bool is_host = node.id() == identity_.host_node;
  if (is_host && std::exchange(host_kept_out_, true)) return;
  if (kept_out_.size() < kMaxNotes) kept_out_.push_back(reason);
  if (!is_host) Dismiss(node, kExitUnavailable, reason);
  // Thousands may fail the same preflight, and each notice goes to all.
  std::erase_if(keep_outs_told_,
                [now](absl::Time at) { return at + absl::Minutes(1) < now; });
  if (keep_outs_told_.size() == kMaxNotes) return;
  keep_outs_told_.push_back(now);
  Notify(reason);
}

void Job::SeeOffDrained(const NodeRecord& node) {
  if (node.id() != identity_.host_node) {
    Dismiss(node, ExitStatusForSignal(SIGTERM),
            "left the job on `muster drain`");
  } else if (!std::exchange(host_kept_out_, true)) {
    Notify(absl::StrCat(node.hello.host(),
                        " is drained. It has no workers, but must stay until "
                        "the job ends, since it hosts the master."));
  }
}

void Job::Dismiss(const NodeRecord& node, int status,
                  const std::string& reason) {
  MasterMessage message;
  message.mutable_dismiss()->set_exit_status(status);
  message.mutable_dismiss()->set_reason(reason);
  nodes_.Send(node, message);
  // It exits, and so never votes again.
  voter_sets_.MarkDeparted(node.id());
  nodes_.Drop(node.id());
  PublishQuorum();
}

// Whether the job has reason to go on, or to wait for a replacement.
bool Job::CanDoWithout(const NodeRecord& node) const {
  const bool is_host = node.id() == identity_.host_node;
  if (is_host && node.leaving()) {
    return roster_.size() > 1 &&
           (IsElastic(rules_) || rules_.max_restarts() > 0);
  }
  // Nobody can replace a host that stays and holds node rank 0.
  const bool replaceable =
      !is_host || (!rules_.static_ranks() && rules_.max_nodes() > 1);
  return (replaceable && (IsElastic(rules_) || rules_.max_restarts() > 0)) ||
         JobSize(Candidates().size(), rules_) > 0;
}

Verdict Job::NewVerdict(absl::Time now) const {
  Verdict verdict;
  verdict.set_job_id(rules_.job_id());
  verdict.set_generation(generations_);
  verdict.set_restarts_used(restarts_used_);
  verdict.set_max_restarts(rules_.max_restarts());
  verdict.set_job_age_us(absl::ToInt64Microseconds(now - began_));
  return verdict;
}

void Job::Announce(Verdict verdict) {
  closed_ = verdict.final();
  for (auto next = roster_.begin(); closed_ && next != roster_.end();) {
    // It was never part of this job, and will dial again for the next.
    if (const NodeRecord& node = (next++)->second; node.contests) {
      nodes_.Drop(node.id());
    }
  }
  nodes_.PublishVerdict(verdict);
  if (identity_.observer != nullptr) identity_.observer->OnVerdict(verdict);
  if (verdicts_.size() == kMaxVerdictsKept) verdicts_.pop_front();
  verdicts_.emplace_back(verdict).clear_stacks();
  conclusion_.set_serial(conclusion_.serial() + 1);
  *conclusion_.mutable_verdict() = std::move(verdict);
  MasterMessage message;
  *message.mutable_conclusion() = conclusion_;
  Broadcast(message);
}

}  // namespace muster
