#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "launcher/commands/steering/inquiry.h"
#include "launcher/commands/steering/job_commands.h"
#include "launcher/commands/steering/terminal.h"
#include "launcher/observe/status/job_status.h"
#include "launcher/observe/status/json.h"
#include "launcher/observe/status/status_screen.h"
#include "launcher/observe/verdict_text.h"

namespace muster::remote_control {
namespace {

using proto::JobView;

// The timeout of later queries, once some node has failed to answer.
constexpr absl::Duration kShortTimeout = absl::Seconds(1);

absl::Status Show(const Lines& lines, const SteeringCommand& command) {
  return command.flags.Has("watch") ? Redraw(lines) : Print(JoinLines(lines));
}

class Observer {
 public:
  Observer(Connection& connection, const SteeringCommand& command)
      : connection_(connection), command_(command) {}

  // Looks a second time if that will tell whether some rank is slow.
  absl::Status ShowFirst(const JobView& job) {
    ASSIGN_OR_RETURN(JobStatus snapshot, Look(job));
    if (undecided_) {
      Pause(looked_at_ + SlowRankFinder::kPatience);
      if (auto second = LookAgain(); second.ok()) snapshot = *std::move(second);
    }
    return Draw(std::move(snapshot));
  }

  absl::Status Watch() {
    absl::Time heard = MonotonicNow();
    while (true) {
      Pause(MonotonicNow() + command_.interval);
      if (connection_.final_verdict()) return ShowEnd();
      absl::StatusOr<JobStatus> snapshot = LookAgain();
      if (connection_.final_verdict()) return ShowEnd();
      if (snapshot.ok()) {
        heard = MonotonicNow();
        RETURN_IF_ERROR(Draw(*std::move(snapshot)));
      } else if (connection_.closed() ||
                 MonotonicNow() - heard > kLongestSilence) {
        return snapshot.status();
      } else {
        RETURN_IF_ERROR(ShowTrouble(std::string(snapshot.status().message())));
      }
    }
  }

 private:
  // With --watch, news from the job ends the pause early.
  void Pause(absl::Time until) {
    while (true) {
      const auto reply = connection_.Receive(until);
      if (!reply.ok() || (reply->has_news() && command_.flags.Has("watch")))
        return;
    }
  }

  absl::StatusOr<JobStatus> LookAgain() {
    ASSIGN_OR_RETURN(const JobView job,
                     connection_.Describe(command_.answer_time));
    return Look(job);
  }

  absl::StatusOr<JobStatus> Look(const JobView& job) {
    proto::SteeringRequest inquiry;
    inquiry.mutable_inquiry()->mutable_ranks();
    looked_at_ = MonotonicNow();
    absl::StatusOr<Answers> answers =
        Inquire(connection_, inquiry, NodesWith(job, {}),
                kept_waiting_ ? std::min(command_.answer_time, kShortTimeout)
                              : command_.answer_time);
    if (absl::IsFailedPrecondition(answers.status())) {
      JobStatus snapshot = MakeJobStatus(job, {});
      snapshot.silent_nodes.clear();
      snapshot.refusal = std::string(answers.status().message());
      return snapshot;
    }
    RETURN_IF_ERROR(answers.status());
    // With no answer at all, the fault may be a timeout that is too short.
    kept_waiting_ = !answers->silent.empty() && !answers->by_node.empty();
    std::map<uint64_t, proto::SteeringReply::Ranks> reports;
    for (auto& [node, reply] : answers->by_node) {
      reports[node] = std::move(*reply.mutable_ranks());
    }
    JobStatus snapshot = MakeJobStatus(job, reports);
    undecided_ = slow_ranks_.Mark(snapshot, looked_at_);
    return snapshot;
  }

  absl::Status Draw(JobStatus snapshot) {
    std::erase_if(snapshot.ranks, [this](const SeenRank& rank) {
      return !command_.ranks.empty() &&
             !std::ranges::binary_search(command_.ranks, rank.number);
    });
    if (command_.flags.Has("json")) return Print(StatusJson(snapshot));
    return Show(command_.flags.Has("all")
                    ? FullStatus(snapshot, MeasureScreen())
                    : StatusScreen(snapshot, MeasureScreen()),
                command_);
  }

  absl::Status ShowTrouble(const std::string& text) const {
    if (!command_.flags.Has("json")) {
      return Redraw(Wrap(text, MeasureScreen().columns, Screen::kUnlimited));
    }
    Say(text);
    return absl::OkStatus();
  }

  absl::Status ShowEnd() const {
    const proto::Verdict& verdict = *connection_.final_verdict();
    if (command_.flags.Has("json")) return Print(VerdictLineJson(verdict));
    RETURN_IF_ERROR(Redraw({}));
    return Print(VerdictText(verdict) + "\n");
  }

  Connection& connection_;
  const SteeringCommand& command_;
  SlowRankFinder slow_ranks_;
  absl::Time looked_at_;
  bool undecided_ = false;
  bool kept_waiting_ = false;
};

}  // namespace

absl::Status ShowStatus(Connection& connection, const JobView& job,
                        const SteeringCommand& command) {
  RETURN_IF_ERROR(CheckRanks(job, command.ranks));
  Observer observer(connection, command);
  RETURN_IF_ERROR(observer.ShowFirst(job));
  return command.flags.Has("watch") && job.state() != JobView::ENDED
             ? observer.Watch()
             : absl::OkStatus();
}

absl::Status ShowJobs(Loop& loop, const Search& search, FoundJobs found,
                      const SteeringCommand& command) {
  while (true) {
    Screen screen = MeasureScreen();
    if (command.flags.Has("all")) screen.columns = Screen::kUnlimited;
    Lines lines = JobList(found, screen);
    if (command.flags.Has("watch") && screen.rows > 3 &&
        lines.size() >= screen.rows) {
      lines.resize(screen.rows - 1);
      lines.back() =
          absl::StrCat("and ", found.jobs.size() + 2 - lines.size(), " more");
    }
    RETURN_IF_ERROR(command.flags.Has("json") ? Print(JobListJson(found))
                                              : Show(lines, command));
    if (!command.flags.Has("watch")) return absl::OkStatus();
    found.jobs.clear();
    RunUntil(loop, [] { return false; }, MonotonicNow() + command.interval);
    ASSIGN_OR_RETURN(found, FindJobs(loop, search));
  }
}

}  // namespace muster::remote_control
