#include "launcher/commands/pipeline/command.h"

#include <sysexits.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"
#include "launcher/commands/pipeline/plan.h"
#include "launcher/commands/pipeline/results_file.h"
#include "launcher/commands/pipeline/runner.h"
#include "launcher/commands/pipeline/whole_files.h"
#include "launcher/commands/pipeline/yaml_tree.h"

namespace muster::pipeline {
namespace {

// Returns how this node would have the pipeline end.
Driver::Ending Drive(const Setup& setup, Driver& driver,
                     const std::string& scratch, Progress& progress,
                     ResultsFile& results) {
  const auto give_up = [&](int status, const char* what,
                           const absl::Status& error) {
    return Driver::Ending{
        status, absl::StrFormat("pipeline %s: on %s, %s", what,
                                setup.node.self().host(), error.message())};
  };
  const absl::StatusOr<Place> place = driver.AwaitPlace();
  if (!place.ok()) return {};
  Runner runner(setup, driver, *place, scratch, progress);
  absl::Status status = runner.Prepare();
  // Replaces an earlier run's results, which could be taken for this run's.
  if (status.ok()) status = results.Begin(progress);
  if (status.ok()) status = runner.AwaitAll();
  if (!status.ok()) return give_up(kExitUsage, "cannot start", status);

  status = runner.RunSteps();
  if (!status.ok()) return give_up(kExitUnavailable, "failed", status);
  status = results.End(progress, progress.ExitStatus());
  if (!status.ok()) return give_up(EX_IOERR, "failed", status);
  // The first to leave after a failure ends the job for all.
  status = runner.AwaitAll();
  if (!status.ok()) return give_up(kExitUnavailable, "failed", status);
  return {progress.ExitStatus(), progress.Summary()};
}

}  // namespace

absl::Status LoadPipeline(LaunchPlan& plan) {
  const std::string& file = plan.pipeline.file;
  const absl::StatusOr<std::string> text = ReadWholeFile(file, kMaxYamlBytes);
  if (!text.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", file, ": ", text.status().message(), "."));
  }
  plan.pipeline.text = *text;
  ASSIGN_OR_RETURN(const Setup setup, ReadSetup(plan));
  if (!plan.pipeline.dry_run) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      const Records saved,
      StateFolder(setup.plan.pipeline.state_dir).Load(setup.steps));
  WriteFully(STDOUT_FILENO,
             Printable(PlanText(setup.steps, saved, setup.rerun)));
  return absl::OkStatus();
}

absl::Status RunPipelineNode(const LaunchPlan& plan) {
  ASSIGN_OR_RETURN(Setup setup, ReadSetup(plan));
  RETURN_IF_ERROR(SetUpNode(setup));
  const std::string& root = setup.node.workers.logs.temporary_root;
  std::error_code ignored;
  std::string scratch =
      std::filesystem::absolute(root, ignored) / "muster-pipeline-XXXXXX";
  Driver driver(setup.node);
  if (mkdtemp(scratch.data()) == nullptr) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "cannot make a folder in %s: %s. Set TMPDIR.", root, ErrorText(errno)));
  }
  if (absl::Status started = driver.StartAgent(scratch); !started.ok()) {
    rmdir(scratch.c_str());
    return started;
  }

  Progress progress(setup.steps);
  ResultsFile results(setup.plan.pipeline.results_file, driver);
  const Driver::Ending ending =
      driver.Leave(Drive(setup, driver, scratch, progress, results));
  if (const absl::Status written = results.End(progress, ending.status);
      !written.ok()) {
    driver.Say(absl::StrCat("warning: ", written.message()));
  }
  std::filesystem::remove_all(scratch, ignored);
  driver.Say(ending.account);
  _exit(ending.status);
}

}  // namespace muster::pipeline
