#include "launcher/commands/steering/commands.h"

#include <sysexits.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "launcher/commands/steering/completion_scripts.h"
#include "launcher/commands/steering/completions.h"
#include "launcher/commands/steering/job_commands.h"
#include "launcher/commands/steering/terminal.h"
#include "launcher/core/job_rules.h"

namespace muster::remote_control {
namespace {

constexpr int kExitRefused = 1;

struct Command {
  const char* name;
  Intent intent;
  absl::Status (*run)(Connection&, const proto::JobView&, const Order&);
};

constexpr Command kCommands[] = {
    {"status", Intent::kLook, ShowStatus},
    {"logs", Intent::kLook, ShowLogs},
    {"stacks", Intent::kLook, ShowStacks},
    {"signal", Intent::kChange, SignalRanks},
    {"restart", Intent::kChange, RestartJob},
    {"drain", Intent::kChange, DrainNodes},
    {"stop", Intent::kChange, StopJob},
};

int ExitStatusFor(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return 0;
    case absl::StatusCode::kFailedPrecondition:
      return kExitRefused;
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kUnavailable:
      return kExitUnavailable;
    case absl::StatusCode::kDataLoss:
      return EX_IOERR;
    case absl::StatusCode::kDeadlineExceeded:
      return kExitHung;
    default:
      return kExitUsage;
  }
}

absl::Status RunOnJob(Loop& loop, const std::string& name, const Order& order) {
  const Command& command = *std::ranges::find_if(
      kCommands, [&](const Command& each) { return name == each.name; });
  ASSIGN_OR_RETURN(const Search search,
                   ReadSearch(order.flags, order.answer_time));
  ASSIGN_OR_RETURN(FoundJobs found, FindJobs(loop, search));
  if (name == "status" && search.id.empty() && CallsForList(found)) {
    return ShowJobs(loop, search, std::move(found), order);
  }
  ASSIGN_OR_RETURN(const FoundJob* chosen,
                   ChooseJob(found, search.id, command.intent));
  FoundJob job = *chosen;
  for (const FoundJob& other : found.jobs) {
    if (&other != chosen && other.id.empty()) {
      Say(std::string(other.view.status().message()));
    }
  }
  found.jobs.clear();

  RETURN_IF_ERROR(job.view.status());
  job.connection->Choose(job.view->job_id());
  if (job.listed) {
    ASSIGN_OR_RETURN(job.view, job.connection->Describe(order.answer_time));
  }
  return command.run(*job.connection, *job.view, order);
}

absl::Status Run(Loop& loop, const Usage& usage,
                 const std::vector<std::string>& arguments) {
  const bool is_completions = usage.name == "completions";
  if (is_completions && !arguments.empty() && arguments[0] == kCompleteFlag) {
    return Print(Complete(loop, {arguments.begin() + 1, arguments.end()}));
  }
  ASSIGN_OR_RETURN(const Order order, ParseOrder(usage, arguments));
  if (order.flags.Has("help")) return Print(HelpOf(usage));
  if (!is_completions) return RunOnJob(loop, usage.name, order);
  ASSIGN_OR_RETURN(const std::string script,
                   CompletionScript(order.operands[0]));
  return Print(script);
}

}  // namespace
}  // namespace muster::remote_control

namespace muster {

absl::Status RunRemoteControl(const std::string& command,
                              const std::vector<std::string>& arguments) {
  const remote_control::Usage* usage = remote_control::FindUsage(command);
  if (usage == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat("unknown command '", command, "'."));
  }
  // gRPC's threads use the loop for as long as the process lives.
  Loop loop;
  const absl::Status status = remote_control::Run(loop, *usage, arguments);
  if (!status.ok()) remote_control::Say(std::string(status.message()));
  _exit(remote_control::ExitStatusFor(status));
}

}  // namespace muster
