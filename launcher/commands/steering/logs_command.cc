#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/base/event/background.h"
#include "launcher/base/wording.h"
#include "launcher/commands/steering/inquiry.h"
#include "launcher/commands/steering/job_commands.h"
#include "launcher/commands/steering/terminal.h"
#include "launcher/observe/status/log_lines.h"
#include "launcher/observe/verdict_text.h"

namespace muster::remote_control {
namespace {

using proto::JobView;
using proto::SteeringReply;

// Limits on the bytes in flight, for each node and for all. They pass through
// the master, where they would delay heartbeats.
constexpr uint32_t kLargestWindow = 256 << 10;
constexpr uint32_t kSmallestWindow = 4 << 10;
constexpr uint32_t kAllWindows = 4 << 20;

// Nodes count in bytes, so --tail asks for this many bytes for each line.
constexpr uint64_t kBytesPerLine = 1 << 10;
constexpr uint64_t kLeastTail = 64 << 10;

constexpr absl::Duration kRenewalInterval = absl::Seconds(3);
constexpr absl::Duration kTimeToEndLine = absl::Milliseconds(200);
// A node's last pieces may trail the final verdict.
constexpr absl::Duration kTimeForStragglers = absl::Milliseconds(300);

LogLines::Form FormFor(const JobView& job, const SteeringCommand& command) {
  if (command.flags.Has("json")) return LogLines::Form::kJson;
  const bool one_rank =
      command.ranks.size() == 1 ||
      (job.world_size() == 1 &&
       (job.max_nodes() == 1 || !command.flags.Has("follow")));
  return one_rank || command.flags.Has("no-label") ? LogLines::Form::kPlain
                                                   : LogLines::Form::kLabelled;
}

class LogReader {
 public:
  LogReader(Connection& connection, const JobView& job,
            const SteeringCommand& command)
      : connection_(connection),
        job_(job),
        command_(command),
        lines_(FormFor(job, command), MeasureScreen()),
        request_(InquiryAbout(command.ranks)),
        renewal_(connection.loop(), [this] { Renew(); }) {
    Learn(job);
    if (command.tail) {
      request_.mutable_inquiry()->mutable_logs()->set_last_bytes(
          std::max(kLeastTail, *command.tail * kBytesPerLine));
    }
  }

  absl::Status ReadAll() {
    Nodes nodes = NodesWith(job_, command_.ranks);
    // Between generations, any node may have the last one's output.
    if (job_.state() == JobView::FORMING) {
      for (const JobView::Node& node : job_.nodes()) nodes.push_back(&node);
    }
    Nodes silent;
    for (const JobView::Node* node : nodes) {
      const absl::Status status = node->connected()
                                      ? Read(node->id())
                                      : absl::DeadlineExceededError("");
      for (auto& [source, piece] : std::exchange(tails_, {})) {
        lines_.AddLast(*command_.tail, std::move(piece), node->host(),
                       MonotonicNow());
        lines_.Release(absl::InfiniteFuture());
      }
      lines_.Release(absl::InfiniteFuture());
      if (absl::IsDeadlineExceeded(status)) {
        silent.push_back(node);
      } else if (!status.ok()) {
        Finish().IgnoreError();
        return status;
      }
    }
    RETURN_IF_ERROR(Finish());
    if (job_.generation() == 0) Say("the job has had no workers yet.");
    return ErrorForSilentNodes(silent, command_.ranks);
  }

  absl::Status Follow() {
    // To find the last lines, first read all that there is so far.
    if (command_.tail) {
      const absl::Status status = ReadAll();
      if (!status.ok() && !absl::IsDeadlineExceeded(status)) return status;
    }
    follows_ = true;
    only_node_ = 0;
    progress_.clear();
    Subscribe();
    absl::Status status;
    absl::Time next_release = MonotonicNow() + kTimeToEndLine;
    while (status.ok()) {
      const bool ended = connection_.final_verdict().has_value();
      const auto reply = connection_.Receive(
          ended ? MonotonicNow() + kTimeForStragglers : next_release);
      if (!reply.ok() && (ended || connection_.closed())) {
        if (!connection_.final_verdict()) status = reply.status();
        break;
      }
      status = reply.ok() ? OnFollowed(*reply) : CheckMaster();
      if (const absl::Time now = MonotonicNow();
          status.ok() && now >= next_release) {
        lines_.Release(now - kTimeToEndLine);
        next_release = now + kTimeToEndLine;
        status = Flush();
        ReportGaps();
      }
    }
    if (!absl::IsDataLoss(status)) status.Update(Finish());
    if (status.ok()) Say(VerdictText(*connection_.final_verdict()));
    return status;
  }

 private:
  struct Progress {
    uint64_t taken = 0;
    uint64_t confirmed = 0;
  };

  uint32_t Window() const {
    return follows_ ? std::clamp<uint32_t>(kAllWindows / (members_ + 1),
                                           kSmallestWindow, kLargestWindow)
                    : kLargestWindow;
  }

  void Learn(const JobView& job) {
    for (const JobView::Node& node : job.nodes())
      hosts_[node.id()] = node.host();
    members_ = NodesWith(job, command_.ranks).size();
    master_heard_ = MonotonicNow();
  }

  // To all nodes if `node` is 0.
  void Tell(uint64_t node, uint64_t confirmed) {
    proto::SteeringRequest::Inquiry& inquiry = *request_.mutable_inquiry();
    inquiry.clear_nodes();
    if (node != 0) inquiry.add_nodes(node);
    inquiry.mutable_logs()->set_follow(follows_);
    inquiry.mutable_logs()->set_window(Window());
    inquiry.mutable_logs()->set_confirmed(confirmed);
    request_.set_tag(connection_.Send(request_));
  }

  void Subscribe() {
    request_.set_tag(0);
    Tell(only_node_, 0);
    renewal_.Start(kRenewalInterval);
  }

  // Renews the subscription. It asks for the job's view first, so that a new
  // node's host is known before its output arrives.
  void Renew() {
    if (follows_) connection_.Send(DescribeRequest());
    // Confirms all that was sent, unless we are still printing: pieces lost on
    // a broken link would otherwise fill the node's window for ever.
    Tell(only_node_, follows_ && !printing_ ? UINT64_MAX : 0);
    renewal_.Start(kRenewalInterval);
  }

  absl::Status Read(uint64_t node) {
    only_node_ = node;
    Subscribe();
    while (true) {
      ASSIGN_OR_RETURN(
          const SteeringReply reply,
          connection_.Await(request_.tag(),
                            MonotonicNow() + command_.answer_time));
      RETURN_IF_ERROR(Take(reply));
      if (reply.logs().done()) return absl::OkStatus();
    }
  }

  absl::Status OnFollowed(const SteeringReply& reply) {
    if (reply.has_job()) {
      Learn(reply.job());
      has_shown_refusal_ = false;
      if (reply.job().state() == JobView::ENDED &&
          !connection_.final_verdict()) {
        return absl::UnavailableError("the job has ended.");
      }
    } else if (reply.has_logs() && reply.tag() == request_.tag()) {
      admitted_ = true;
      return Take(reply);
    } else if (reply.has_refusal() && !connection_.final_verdict()) {
      // Once output has come, a refusal only means that the agent is looking
      // for its master.
      if (!admitted_) return absl::FailedPreconditionError(reply.refusal());
      if (!std::exchange(has_shown_refusal_, true)) Say(reply.refusal());
    } else if (reply.news().has_generation_began()) {
      Renew();
    } else if (reply.news().has_verdict() && !reply.news().verdict().final()) {
      lines_.Finish();
      RETURN_IF_ERROR(Flush());
      Say(VerdictText(reply.news().verdict()));
    }
    return absl::OkStatus();
  }

  // Time in which this process was stopped, or blocked, does not count.
  absl::Status CheckMaster() {
    const absl::Time now = MonotonicNow();
    if (now - std::exchange(checked_, now) > kRenewalInterval) {
      master_heard_ = now;
    }
    const absl::Duration limit =
        std::max(kLongestSilence, command_.answer_time);
    return now - master_heard_ > limit ? MasterIsSilent(limit)
                                       : absl::OkStatus();
  }

  bool Wants(const proto::LogPiece& piece) const {
    const std::string stream = piece.is_stderr() ? "stderr" : "stdout";
    // A node that has become a spare still has what it ran last.
    return piece.generation() >= job_.generation() &&
           command_.flags.Text("stream", stream) == stream;
  }

  absl::Status Take(const SteeringReply& reply) {
    Progress& progress = progress_[reply.node()];
    for (const proto::LogPiece& piece : reply.logs().pieces()) {
      progress.taken += piece.text().size();
      if (!follows_ &&
          std::exchange(last_rank_, piece.rank()) != piece.rank()) {
        lines_.Release(absl::InfiniteFuture());
      }
      if (!Wants(piece)) continue;
      if (follows_ || !command_.tail) {
        lines_.Add(piece, hosts_[reply.node()], MonotonicNow());
      } else if (proto::LogPiece& tail = tails_[SourceOf(piece)];
                 tail.text().empty() || piece.skipped() > 0) {
        tail = piece;
      } else {
        tail.mutable_text()->append(piece.text());
      }
    }
    RETURN_IF_ERROR(Flush());
    if (!reply.logs().done() &&
        progress.taken - progress.confirmed >= kSmallestWindow / 2) {
      progress.confirmed = progress.taken;
      Tell(reply.node(), progress.confirmed);
    }
    return absl::OkStatus();
  }

  // Prints on another thread, so that the subscription is still renewed while a
  // pager blocks the output.
  absl::Status Flush() {
    std::string text = lines_.TakeText();
    if (text.empty()) return absl::OkStatus();
    Loop& loop = connection_.loop();
    std::optional<absl::Status> result;
    InBackground(
        loop, [&text] { return Print(text); },
        [&](const absl::Status& status) {
          result = status;
          loop.Stop();
        });
    printing_ = true;
    RunUntil(loop, [&] { return result.has_value(); }, absl::InfiniteFuture());
    printing_ = false;
    return *result;
  }

  void ReportGaps() {
    const LogLines::Gaps gaps = lines_.TakeGaps();
    if (gaps.bytes == 0) return;
    Say(absl::StrFormat(
        "%s of the output of %s is no longer kept.%s", BriefBytes(gaps.bytes),
        Ranks(ClipNumbers({gaps.ranks.begin(), gaps.ranks.end()}, 30)),
        std::exchange(has_advised_, true)
            ? ""
            : "\nTo keep it all, start the job with --log-dir DIR --tee 3."));
  }

  absl::Status Finish() {
    renewal_.Cancel();
    lines_.Finish();
    RETURN_IF_ERROR(Flush());
    ReportGaps();
    return absl::OkStatus();
  }

  Connection& connection_;
  const JobView& job_;
  const SteeringCommand& command_;
  LogLines lines_;
  proto::SteeringRequest request_;
  Timer renewal_;
  uint64_t only_node_ = 0;
  uint32_t last_rank_ = 0;
  size_t members_ = 0;
  std::map<uint64_t, std::string> hosts_;
  std::map<uint64_t, Progress> progress_;
  absl::Time master_heard_;
  absl::Time checked_ = absl::InfinitePast();
  std::map<LogSource, proto::LogPiece> tails_;
  bool follows_ = false;
  bool printing_ = false;
  bool admitted_ = false;
  bool has_shown_refusal_ = false;
  bool has_advised_ = false;
};

}  // namespace

absl::Status ShowLogs(Connection& connection, const JobView& job,
                      const SteeringCommand& command) {
  RETURN_IF_ERROR(CheckRanks(job, command.ranks));
  LogReader reader(connection, job, command);
  return command.flags.Has("follow") ? reader.Follow() : reader.ReadAll();
}

}  // namespace muster::remote_control
