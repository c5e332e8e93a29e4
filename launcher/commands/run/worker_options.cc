#include "launcher/commands/run/worker_options.h"

#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/bootstrap.h"
#include "common/status_macros.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

absl::StatusOr<StreamChoice> ReadStreams(const Setting* setting) {
  StreamChoice choice;
  if (setting == nullptr) return choice;
  const auto parse = [](absl::string_view text, int& streams) {
    return absl::SimpleAtoi(text, &streams) && streams >= 0 && streams <= 3;
  };
  if (parse(setting->value, choice.all)) return choice;
  choice.all = 0;
  for (const absl::string_view entry : absl::StrSplit(setting->value, ',')) {
    const std::pair<absl::string_view, absl::string_view> pair =
        absl::StrSplit(entry, absl::MaxSplits(':', 1));
    uint32_t local_rank = 0;
    if (!absl::SimpleAtoi(pair.first, &local_rank) ||
        !parse(pair.second, choice.by_local_rank[local_rank])) {
      return setting->Invalid(
          "0 (none), 1 (stdout), 2 (stderr) or 3 (both), or those by local "
          "rank, as in 0:1,1:3");
    }
  }
  return choice;
}

// Two commas stand for a comma within a filter.
std::vector<std::string> SplitFilters(const std::string& list) {
  const std::string comma(1, '\0');
  std::vector<std::string> filters = absl::StrSplit(
      absl::StrReplaceAll(list, {{",,", comma}}), ',', absl::SkipEmpty());
  for (std::string& filter : filters)
    absl::StrReplaceAll({{comma, ","}}, &filter);
  return filters;
}

absl::Status ReadLogs(const Settings& flags, const Environment& environment,
                      LogOptions& logs) {
  logs.folder = flags.Text("log-dir", "");
  logs.temporary_root = Lookup(environment, "TMPDIR").value_or("/tmp");
  // Python passes over a TMPDIR that is not there, as schedulers often leave.
  if (access(logs.temporary_root.c_str(), W_OK) != 0)
    logs.temporary_root = "/tmp";
  ASSIGN_OR_RETURN(logs.redirects, ReadStreams(flags.Find("redirects")));
  ASSIGN_OR_RETURN(logs.tee, ReadStreams(flags.Find("tee")));
  const std::string shown = flags.Text("local-ranks-filter", "");
  for (const absl::string_view entry :
       absl::StrSplit(shown, ',', absl::SkipEmpty())) {
    uint32_t local_rank = 0;
    if (!absl::SimpleAtoi(entry, &local_rank)) {
      return flags.Find("local-ranks-filter")
          ->Invalid("local ranks, as in 0,2");
    }
    logs.shown_local_ranks.insert(local_rank);
  }
  logs.filters = {SplitFilters(flags.Text("duplicate-stdout-filters", "")),
                  SplitFilters(flags.Text("duplicate-stderr-filters", ""))};
  logs.label = flags.Has("label");
  logs.prefix_template =
      Lookup(environment, "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
  if (const Setting* given = flags.Find("log-line-prefix-template")) {
    logs.prefix_template = given->value;
  }
  return absl::OkStatus();
}

absl::Status ReadSignals(const Settings& flags, NodeOptions& options) {
  std::string& names = options.workers.signals_to_handle;
  names = flags.Text("signals-to-handle", "SIGTERM,SIGINT,SIGHUP,SIGQUIT");
  for (const absl::string_view name :
       absl::StrSplit(names, ',', absl::SkipWhitespace())) {
    const int signal =
        SignalNumber(std::string(absl::StripAsciiWhitespace(name)));
    if (signal == 0 || signal == SIGKILL || signal == SIGSTOP ||
        signal == SIGCHLD || signal == SIGPIPE) {
      return flags.Find("signals-to-handle")
          ->Invalid(
              "names of signals that can stop a job, as in SIGTERM,SIGUSR1");
    }
    options.stop_signals.push_back(signal);
  }
  return absl::OkStatus();
}

// Better now than after a week's run.
absl::Status CheckWritable(const Setting& file) {
  std::error_code error;
  const std::filesystem::path path =
      std::filesystem::absolute(file.value, error);
  const bool exists = std::filesystem::exists(path, error);
  if (!std::filesystem::is_directory(path, error) &&
      std::filesystem::is_directory(path.parent_path(), error) &&
      access((exists ? path : path.parent_path()).c_str(), W_OK) == 0) {
    return absl::OkStatus();
  }
  return file.Invalid("a file that can be written, in a folder that exists");
}

}  // namespace

absl::Status ReadWorkerOptions(const Settings& flags, NodeOptions& options) {
  RETURN_IF_ERROR(ReadLogs(flags, options.environment, options.workers.logs));
  RETURN_IF_ERROR(ReadSignals(flags, options));
  if (const Setting* rank = flags.Find("stdin")) {
    ASSIGN_OR_RETURN(options.workers.stdin_rank, rank->Int(0, kMaxWorldSize));
  }
  options.workers.preflight = flags.Text("preflight", "");
  options.agent.has_preflight = !options.workers.preflight.empty();
  if (const Setting* report = flags.Find("report")) {
    RETURN_IF_ERROR(CheckWritable(*report));
    options.report_file = report->value;
  }
  return absl::OkStatus();
}

}  // namespace muster
