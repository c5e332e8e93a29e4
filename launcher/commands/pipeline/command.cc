#include "launcher/commands/pipeline/command.h"

#include <sysexits.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <utility>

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
#include "launcher/commands/run/commands.h"
#include "launcher/commands/run/fan_out.h"
#include "launcher/commands/run/inferred_placement.h"
#include "launcher/commands/run/ssh_fan_out.h"
#include "launcher/config/help.h"
#include "launcher/schedulers/ssh/remote_node.h"
#include "launcher/schedulers/ssh/remote_shell.h"

namespace muster {
namespace pipeline {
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
  // What an earlier run left there must not pass for this one's.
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
  return {progress.ExitStatus(), progress.Account()};
}

absl::Status RunNode(Settings flags, Setup setup) {
  RETURN_IF_ERROR(ReadNode(std::move(flags), setup));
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
  ResultsFile results(setup.results_file, driver);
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

// The front end sends the file's text after its name.
absl::Status RunForFrontEnd(Setup setup) {
  ASSIGN_OR_RETURN(const proto::RemoteJob job, AwaitRemoteJob());
  const CommandLine line = AcceptRemoteJob(job);
  setup.node.environment = CurrentEnvironment();
  absl::Status status = ReadPipeline(line, line.command.back(), setup);
  if (status.ok()) status = RunNode(line.flags, std::move(setup));
  if (SayToFrontEnd(std::string(status.message()))) _exit(kExitUsage);
  return status;
}

absl::StatusOr<std::string> ReadPipelineFile(const CommandLine& line) {
  if (line.command.size() != 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        line.command.empty()
            ? "no file given"
            : "one file is enough, but '" + line.command[1] + "' follows it",
        ". Usage: muster pipeline [flags] FILE.yaml"));
  }
  absl::StatusOr<std::string> text =
      ReadWholeFile(line.command[0], kMaxYamlBytes);
  if (text.ok()) return text;
  return absl::InvalidArgumentError(absl::StrCat(
      "cannot read ", line.command[0], ": ", text.status().message(), "."));
}

absl::Status PrintPlan(const Setup& setup) {
  ASSIGN_OR_RETURN(const Records saved,
                   StateFolder(setup.state_dir).Load(setup.steps));
  WriteFully(STDOUT_FILENO,
             Printable(PlanText(setup.steps, saved, setup.rerun)));
  return absl::OkStatus();
}

absl::Status Run(const Invocation& invocation,
                 const std::vector<std::string>& arguments) {
  Setup setup{.invoked_as = invocation.program};
  const std::string sole = arguments.size() == 1 ? arguments[0] : "";
  if (sole == kForFrontEndFlag) return RunForFrontEnd(std::move(setup));
  if (sole.starts_with(kIsBuildFlag)) {
    return Launch(Subcommand::kRun, invocation.program, arguments);
  }

  Environment& environment = setup.node.environment = CurrentEnvironment();
  ASSIGN_OR_RETURN(CommandLine line, ParseCommandLine(invocation.subcommand,
                                                      arguments, environment));
  if (line.flags.Has("help")) {
    WriteFully(STDOUT_FILENO, Help(invocation.subcommand));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::string text, ReadPipelineFile(line));
  RETURN_IF_ERROR(ReadPipeline(line, text, setup));
  if (line.flags.Has("dry-run")) return PrintPlan(setup);

  ASSIGN_OR_RETURN(const Environment passed,
                   ReadPassedVariables(line, environment));
  if (FansOutThroughSsh(line.flags)) {
    line.command.push_back(text);
    return BecomeFrontEnd(invocation, line, passed, environment);
  }
  for (const auto& [name, value] : passed) {
    setenv(name.c_str(), value.c_str(), 1);
    environment[name] = value;
  }
  if (FansOutThroughSrun(invocation, line.flags, environment)) {
    return BecomeSrun(invocation, line, environment);
  }
  RETURN_IF_ERROR(InferPlacement(invocation, line.flags, setup.node));
  return RunNode(std::move(line.flags), std::move(setup));
}

}  // namespace
}  // namespace pipeline

absl::Status RunPipeline(const std::string& invoked_as,
                         const std::vector<std::string>& arguments) {
  return pipeline::Run({Subcommand::kPipeline, invoked_as}, arguments);
}

}  // namespace muster
