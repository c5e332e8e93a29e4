#include "launcher/commands/steering/history_commands.h"

#include <unistd.h>

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/base/random_id.h"
#include "launcher/base/wording.h"
#include "launcher/commands/steering/terminal.h"
#include "launcher/observe/history/history_json.h"
#include "launcher/observe/history/history_text.h"
#include "launcher/observe/page/page_data.h"
#include "launcher/observe/page/page_html.h"
#include "launcher/runtime/records/record_folder.h"
#include "launcher/runtime/records/record_reader.h"

namespace muster::remote_control {
namespace {

constexpr size_t kUsualJobs = 20;
constexpr size_t kMaxProblems = 5;

std::string NoRecords() {
  return absl::StrCat(
      "there is no record of a job in ", RecordFolder(CurrentEnvironment()),
      ". A job leaves one on its first nodes, if it fails or runs for 3 s. For "
      "a job of muster-agent@ID, set HOME=/var/lib/muster-jobs/ID.");
}

absl::StatusOr<std::vector<RecordedJob>> ReadJobs() {
  const std::string folder = RecordFolder(CurrentEnvironment());
  if (folder.empty()) {
    return absl::InvalidArgumentError(
        "the records of jobs are in your home. Set HOME or XDG_STATE_HOME to "
        "an absolute path.");
  }
  ASSIGN_OR_RETURN(RecordReader::Result result, RecordReader(folder).Read());
  const size_t told = std::min(result.problems.size(), kMaxProblems);
  for (size_t i = 0; i < told; ++i) Say("warning: " + result.problems[i]);
  if (told < result.problems.size()) {
    Say(absl::StrCat("warning: and ", result.problems.size() - told,
                     " more like it."));
  }
  return std::move(result.jobs);
}

// What goes to a file or a pipe is not clipped.
Screen ScreenFor(const Settings& flags) {
  Screen screen = MeasureScreen();
  if (flags.Has("all") || isatty(STDOUT_FILENO) == 0)
    screen.columns = Screen::kUnlimited;
  return screen;
}

absl::Status ShowHosts(const std::vector<RecordedJob>& jobs,
                       const Settings& flags) {
  const std::vector<HostFailures> hosts = CountHostFailures(jobs);
  if (flags.Has("json")) return Print(HostsJson(hosts));
  if (!hosts.empty()) return Print(HostsText(hosts, ScreenFor(flags)));
  Say(absl::StrCat("no machine is blamed for a failure in the records of ",
                   Count(jobs.size(), "job"), "."));
  return absl::OkStatus();
}

absl::Status WritePage(const RecordedJob& job, const std::string& path) {
  const std::string page = PageHtml(JobData(job, nullptr, {}), RandomName());
  if (path == "-") return Print(page);
  if (const absl::Status status = WriteFile(path, page); !status.ok())
    return absl::DataLossError(status.message());
  Say(absl::StrCat("wrote the report of job ", job.Name(), " to ", path, "."));
  return absl::OkStatus();
}

}  // namespace

absl::Status ShowHistory(const ParsedCommand& command) {
  const Settings& flags = command.flags;
  ASSIGN_OR_RETURN(std::vector<RecordedJob> jobs, ReadJobs());
  if (jobs.empty() && !flags.Has("json")) {
    Say(NoRecords());
    return absl::OkStatus();
  }
  if (flags.Has("hosts")) return ShowHosts(jobs, flags);
  const size_t running = std::erase_if(jobs, [](const RecordedJob& job) {
    return job.state == RecordedJob::State::kRunning;
  });
  if (flags.Has("json")) return Print(HistoryJson(jobs));

  const size_t shown =
      flags.Has("all") ? jobs.size() : std::min(jobs.size(), kUsualJobs);
  if (shown > 0) {
    RETURN_IF_ERROR(
        Print(HistoryText(std::span(jobs).last(shown), ScreenFor(flags))));
  }
  if (shown < jobs.size())
    Say(absl::StrCat("--all shows ", jobs.size() - shown, " more."));
  if (running > 0)
    Say(absl::StrCat("still running: ", Count(running, "job"), "."));
  return absl::OkStatus();
}

absl::Status ShowReport(const ParsedCommand& command) {
  if (command.flags.Has("html") && command.flags.Has("json"))
    return absl::InvalidArgumentError("give --html or --json, not both.");
  if (!command.operands.empty() && command.operands[0].empty()) {
    return absl::InvalidArgumentError(
        "JOB is empty. Leave it out for the job that ended last.");
  }
  ASSIGN_OR_RETURN(const std::vector<RecordedJob> jobs, ReadJobs());
  if (jobs.empty()) return absl::NotFoundError(NoRecords());
  ASSIGN_OR_RETURN(
      const RecordedJob* job,
      ChooseRecordedJob(jobs,
                        command.operands.empty() ? "" : command.operands[0]));
  if (const Setting* file = command.flags.Find("html"))
    return WritePage(*job, file->value);
  return Print(command.flags.Has("json") ? JobReportJson(*job)
                                         : JobReportText(*job));
}

}  // namespace muster::remote_control
