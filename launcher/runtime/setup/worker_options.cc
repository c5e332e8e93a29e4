#include "launcher/runtime/setup/worker_options.h"

#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "common/status_macros.h"
#include "launcher/base/event/signal_watch.h"

namespace muster {
namespace {

void SetLogs(const OutputPlan& plan, const Environment& environment,
             LogOptions& logs) {
  logs.folder = plan.log_dir;
  logs.temporary_root = Lookup(environment, "TMPDIR").value_or("/tmp");
  // Schedulers often set a TMPDIR that does not exist. Python ignores it too.
  if (access(logs.temporary_root.c_str(), W_OK) != 0) {
    logs.temporary_root = "/tmp";
  }
  logs.redirects = {plan.redirects.all, plan.redirects.by_local_rank};
  logs.tee = {plan.tee.all, plan.tee.by_local_rank};
  logs.shown_local_ranks = plan.shown_local_ranks;
  logs.filters = plan.filters;
  logs.label = plan.label;
  logs.prefix_template =
      plan.prefix_template
          ? plan.prefix_template
          : Lookup(environment, "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
}

// The report is written at the end, so a bad path must be refused at the start.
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

absl::Status SetWorkerOptions(const LaunchPlan& plan, NodeOptions& options) {
  const FailurePlan& failures = plan.failures;
  SetLogs(plan.output, options.environment, options.workers.logs);
  options.workers.signals_to_handle = failures.stop_signals.names;
  options.stop_signals = failures.stop_signals.numbers;
  // Under nohup, a hang-up must not stop the job.
  if (IsIgnored(SIGHUP)) std::erase(options.stop_signals, SIGHUP);
  if (plan.workers.stdin_rank)
    options.workers.stdin_rank = *plan.workers.stdin_rank;
  options.workers.preflight = failures.preflight;
  options.agent.has_preflight = !failures.preflight.empty();
  if (failures.report_file) {
    RETURN_IF_ERROR(CheckWritable(failures.report_file.origin()));
    options.report_file = *failures.report_file;
  }
  return absl::OkStatus();
}

}  // namespace muster
