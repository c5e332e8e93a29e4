// What `muster status` sees of a job, and what `restart`, `drain` and `stop`
// do.
#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/host_list.h"
#include "launcher/base/wording.h"
#include "launcher/core/master/job.h"
#include "launcher/core/master/placement.h"
#include "proto/steering.pb.h"

namespace muster {
namespace {

using proto::JobView;
using proto::Verdict;

JobView::Node::Place PlaceOfIdle(const NodeRecord& node, bool job_runs) {
  if (node.drained) return JobView::Node::DRAINED;
  if (node.leaving()) return JobView::Node::LEAVING;
  if (!node.status.unfit().empty()) return JobView::Node::KEPT_OUT;
  return job_runs && !node.contests ? JobView::Node::SPARE
                                    : JobView::Node::WAITING;
}

void DescribeContact(const NodeRecord& node, absl::Time now,
                     JobView::Node& view) {
  view.set_pid(node.hello.pid());
  view.set_connected(node.connected());
  view.set_silent_us(absl::ToInt64Microseconds(now - node.last_heard));
  view.set_remark(node.status.unfit());
}

}  // namespace

JobView Job::Summary(absl::Time now) const {
  JobView view;
  view.set_job_id(rules_.job_id());
  view.set_master_host(identity_.host);
  view.set_age_us(absl::ToInt64Microseconds(now - std::min(began_, now)));
  view.set_generation(generations_);
  view.set_restarts_used(restarts_used_);
  view.set_max_restarts(rules_.max_restarts());
  view.set_min_nodes(rules_.min_nodes());
  view.set_max_nodes(rules_.max_nodes());
  if (closed_) {
    view.set_state(JobView::ENDED);
  } else if (!generation_) {
    view.set_state(JobView::FORMING);
    view.set_detail(round_ ? "its nodes are getting ready."
                           : Progress(roster_, rules_, former_hosts_));
  } else {
    view.set_state(generation_->stop() ? JobView::STOPPING : JobView::RUNNING);
    view.set_detail(generation_->WhyStopping());
    view.set_generation_age_us(
        absl::ToInt64Microseconds(now - generation_->started_at()));
    view.set_world_size(generation_->members().front().start.world_size());
    view.set_members(generation_->members().size());
    view.set_spares(std::ranges::count_if(roster_, [this](const auto& entry) {
      return entry.second.eligible() && !HasPlace(entry.first);
    }));
  }
  return view;
}

JobView Job::View(absl::Time now) const {
  JobView view = Summary(now);
  view.mutable_verdicts()->Add(verdicts_.begin(), verdicts_.end());
  const auto add = [&](NodeId id, const std::string& host,
                       uint32_t workers) -> JobView::Node& {
    JobView::Node& node = *view.add_nodes();
    node.set_id(id);
    node.set_host(host);
    node.set_workers(workers);
    node.set_hosts_master(id == identity_.host_node);
    return node;
  };
  if (generation_) {
    for (const Generation::Member& member : generation_->members()) {
      JobView::Node& node = add(member.id, member.host, member.workers);
      node.set_node_rank(member.start.node_rank());
      node.set_first_rank(member.start.first_rank());
      node.set_place(member.loss.empty() ? JobView::Node::MEMBER
                                         : JobView::Node::LOST);
      node.set_remark(member.loss);
      if (member.loss.empty() && roster_.contains(member.id)) {
        DescribeContact(roster_.at(member.id), now, node);
      }
    }
  }
  for (const auto& [id, record] : roster_) {
    if (HasPlace(id)) continue;
    JobView::Node& node = add(id, record.hello.host(), record.hello.workers());
    node.set_place(PlaceOfIdle(record, running()));
    DescribeContact(record, now, node);
  }
  return view;
}

absl::Status Job::CheckRestartable() const {
  if (std::ranges::any_of(roster_, [](const auto& entry) {
        return entry.second.hello.runs_once();
      })) {
    return absl::FailedPreconditionError(
        "muster did not start this job's workers, so it cannot start them "
        "anew. Start the job with `muster run`.");
  }
  if (generation_ && generation_->trigger() == Verdict::INTERRUPTED) {
    return absl::FailedPreconditionError(
        absl::StrCat("the job is ending: ", generation_->WhyStopping(), "."));
  }
  return absl::OkStatus();
}

absl::Status Job::Restart(const std::string& by) {
  if (absl::Status status = CheckRestartable(); !status.ok()) return status;
  if (!generation_ || generation_->stop()) {
    return absl::FailedPreconditionError(
        absl::StrCat(generation_ ? "the job's workers are being stopped already"
                                 : "the job has no workers yet",
                     ". `muster status` shows what it waits for."));
  }
  generation_->StopOnRequest(absl::StrCat("`muster restart` by ", by));
  return absl::OkStatus();
}

absl::Status Job::CheckDrainable(const std::set<NodeId>& nodes) const {
  if (nodes.empty() || !std::ranges::all_of(nodes, [this](NodeId id) {
        return roster_.contains(id);
      })) {
    return absl::NotFoundError(
        "that node is no longer in the job. `muster status` lists its nodes.");
  }
  if (nodes.contains(identity_.host_node) &&
      (rules_.static_ranks() || rules_.max_nodes() == 1)) {
    return absl::FailedPreconditionError(absl::StrCat(
        identity_.host,
        " hosts the master, and no other node can take its rank. Use `muster "
        "stop`, and start the job elsewhere."));
  }
  return CheckRestartable();
}

absl::Status Job::Drain(const std::set<NodeId>& nodes, bool force,
                        const std::string& by) {
  if (absl::Status status = CheckDrainable(nodes); !status.ok()) return status;
  const size_t left = std::ranges::count_if(
      Candidates(),
      [&](const NodeRecord* node) { return !nodes.contains(node->id()); });
  const bool stops =
      std::ranges::any_of(nodes, [this](NodeId id) { return HasPlace(id); });
  if (stops && !force && JobSize(left, rules_) == 0) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "that would leave %s, too few for the job. %sgive --force: then the "
        "job waits up to %s for a replacement.",
        Count(left, "node"),
        rules_.static_ranks() ? "To go ahead, " : "Start a spare first, or ",
        Brief(JoinTimeout(rules_))));
  }

  std::vector<std::string> hosts;
  proto::MasterMessage message;
  message.set_drain(true);
  for (const NodeId id : nodes) {
    NodeRecord& node = roster_.at(id);
    node.drained = true;
    hosts.push_back(node.hello.host());
    // So that a later master learns of it too.
    nodes_.Send(node, message);
  }
  if (stops) {
    generation_->StopOnRequest(
        absl::StrCat("`muster drain ", BriefHosts(hosts), "` by ", by));
  }
  return absl::OkStatus();
}

void Job::Stop(const std::string& by, bool kill, absl::Time now) {
  std::string detail = absl::StrCat("`muster stop` by ", by);
  if (generation_) return generation_->StopForGood(std::move(detail), kill);
  Verdict verdict = NewVerdict(now);
  verdict.set_cause(Verdict::INTERRUPTED);
  verdict.set_exit_status(ExitStatusForSignal(SIGTERM));
  verdict.set_detail(std::move(detail));
  verdict.set_final(true);
  Announce(std::move(verdict));
}

}  // namespace muster
