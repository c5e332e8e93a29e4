// `muster restart`, `muster drain` and `muster stop`.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/base/wording.h"
#include "launcher/commands/steering/job_commands.h"
#include "launcher/commands/steering/terminal.h"
#include "launcher/observe/status/job_names.h"
#include "launcher/observe/status/node_names.h"
#include "launcher/observe/verdict_text.h"

namespace muster::remote_control {
namespace {

using proto::JobView;
using proto::SteeringReply;
using proto::SteeringRequest;

constexpr absl::Duration kTimeForResult = absl::Minutes(10);
constexpr absl::Duration kProgressInterval = absl::Seconds(2);

// One request, and what comes of it.
class Change {
 public:
  enum class Goal { kWorkersStopped, kNextGeneration, kEnd };

  Change(Connection& connection, const JobView& job,
         const SteeringCommand& command)
      : connection_(connection),
        command_(command),
        generation_(job.generation()) {}

  // Returns the state that the job was in.
  absl::StatusOr<JobView::State> Request(const SteeringRequest& request) {
    ASSIGN_OR_RETURN(limit_, command_.flags.Time("timeout", kTimeForResult));
    deadline_ = MonotonicNow() + limit_;
    const auto reply = connection_.Await(connection_.Send(request),
                                         MonotonicNow() + command_.answer_time);
    if (absl::IsDeadlineExceeded(reply.status())) {
      return absl::DeadlineExceededError(
          absl::StrFormat("the job's master did not answer in %s. It may still "
                          "carry out the request.",
                          Brief(command_.answer_time)));
    }
    RETURN_IF_ERROR(reply.status());
    return reply->accepted();
  }

  // Returns FailedPrecondition if the job ends before another goal.
  absl::Status Await(Goal goal) {
    absl::Time next_look = MonotonicNow() + kProgressInterval;
    while (!Reached(goal)) {
      if (const auto& verdict = connection_.final_verdict()) {
        return absl::FailedPreconditionError("the job has ended instead.\n" +
                                             VerdictText(*verdict));
      }
      const auto reply = connection_.Receive(std::min(next_look, deadline_));
      if (reply.ok()) {
        Take(*reply);
      } else if (connection_.closed()) {
        return absl::UnavailableError(
            absl::StrCat(reply.status().message(),
                         " The master had agreed, and goes ahead."));
      } else if (MonotonicNow() >= deadline_) {
        return absl::DeadlineExceededError(absl::StrFormat(
            "not done after %s, but the master goes ahead. `muster status` "
            "shows how far it is.",
            Brief(limit_)));
      } else {
        connection_.Send(DescribeRequest());
        next_look = MonotonicNow() + kProgressInterval;
      }
    }
    return absl::OkStatus();
  }

  // "generation 4 has begun, with 16 ranks on 2 nodes"
  std::string NewGeneration() {
    const auto job = connection_.Describe(command_.answer_time);
    std::string text = absl::StrCat("generation ", began_, " has begun");
    if (job.ok() && job->generation() == began_ && job->world_size() > 0) {
      absl::StrAppend(&text, ", with ", Count(job->world_size(), "rank"),
                      " on ", Count(job->members(), "node"));
    }
    return text + "\n";
  }

 private:
  bool Reached(Goal goal) const {
    if (goal == Goal::kEnd) return connection_.final_verdict().has_value();
    return began_ > 0 || (goal == Goal::kWorkersStopped && stopped_);
  }

  void Take(const SteeringReply& reply) {
    // A generation that begins before any has stopped is not the result of our
    // request. It is the one that the request will end.
    if (reply.news().generation_began() > generation_) {
      (stopped_ ? began_ : generation_) = reply.news().generation_began();
    }
    if (reply.news().has_verdict() && !reply.news().verdict().final()) {
      stopped_ = true;
    }
    if (!reply.has_job()) return;
    const JobView& job = reply.job();
    // News is lost while a master restarts.
    if (job.state() == JobView::RUNNING && job.generation() > generation_) {
      began_ = job.generation();
    }
    const std::string progress =
        job.state() == JobView::STOPPING
            ? "waiting for the workers to exit; they have --shutdown-timeout."
            : job.detail();
    if (!progress.empty() && std::exchange(progress_, progress) != progress) {
      Say(progress);
    }
  }

  Connection& connection_;
  const SteeringCommand& command_;
  uint32_t generation_;  // that is to end
  absl::Duration limit_;
  absl::Time deadline_;
  bool stopped_ = false;
  uint32_t began_ = 0;
  std::string progress_;
};

}  // namespace

absl::Status RestartJob(Connection& connection, const JobView& job,
                        const SteeringCommand& command) {
  SteeringRequest request;
  request.mutable_restart();
  Change change(connection, job, command);
  RETURN_IF_ERROR(change.Request(request).status());
  if (command.flags.Has("no-wait")) {
    return Print(JobName(job.job_id()) + " is restarting\n");
  }
  RETURN_IF_ERROR(change.Await(Change::Goal::kNextGeneration));
  return Print(change.NewGeneration());
}

absl::Status DrainNodes(Connection& connection, const JobView& job,
                        const SteeringCommand& command) {
  ASSIGN_OR_RETURN(const auto nodes, FindNodes(job, command.operands));
  SteeringRequest request;
  request.mutable_drain()->set_force(command.flags.Has("force"));
  std::vector<std::string> hosts;
  bool has_workers = false;
  for (const JobView::Node* node : nodes) {
    request.mutable_drain()->add_nodes(node->id());
    hosts.push_back(node->host());
    has_workers = has_workers || node->has_node_rank();
  }
  const std::string names =
      absl::StrCat(Count(nodes.size(), "node"), " on ", ClipHosts(hosts, 50));

  Change change(connection, job, command);
  ASSIGN_OR_RETURN(const JobView::State state, change.Request(request));
  if (!has_workers || state == JobView::FORMING) {
    return Print(absl::StrCat("drained ", names, "\n"));
  }
  if (command.flags.Has("no-wait")) {
    return Print(absl::StrCat("draining ", names, "\n"));
  }
  RETURN_IF_ERROR(change.Await(Change::Goal::kWorkersStopped));
  RETURN_IF_ERROR(Print(absl::StrCat("drained ", names, "\n")));
  if (command.flags.Has("force")) return absl::OkStatus();
  const absl::Status status = change.Await(Change::Goal::kNextGeneration);
  // The connection may have gone through one of the drained nodes.
  if (absl::IsUnavailable(status)) return absl::OkStatus();
  return status.ok() ? Print(change.NewGeneration()) : status;
}

absl::Status StopJob(Connection& connection, const JobView& job,
                     const SteeringCommand& command) {
  SteeringRequest request;
  request.mutable_stop()->set_kill(command.flags.Has("kill"));
  Change change(connection, job, command);
  RETURN_IF_ERROR(change.Request(request).status());
  if (command.flags.Has("no-wait")) {
    return Print(JobName(job.job_id()) + " is stopping\n");
  }
  RETURN_IF_ERROR(change.Await(Change::Goal::kEnd));
  return Print(VerdictText(*connection.final_verdict()) + "\n");
}

}  // namespace muster::remote_control
