#include "launcher/commands/pipeline/step_job.h"

#include <sys/wait.h>
#include <sysexits.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"
#include "launcher/commands/pipeline/json_text.h"
#include "launcher/commands/pipeline/record.h"
#include "launcher/commands/pipeline/whole_files.h"
#include "launcher/commands/run_command.h"
#include "launcher/runtime/frameworks/result_file.h"
#include "launcher/runtime/process/system_calls.h"
#include "launcher/runtime/security/token.h"

namespace muster::pipeline {
namespace {

namespace fs = std::filesystem;

constexpr char kInputsVariable[] = "MUSTER_INPUTS";
// The kernel's limit for a variable: its name, the =, its value and a NUL.
constexpr size_t kMaxVariableBytes = 128 << 10;
constexpr size_t kMaxReportBytes = 256 << 20;

// The pipeline's plan, with what the step says, placed within the pipeline's
// own job.
LaunchPlan PlanFor(const Setup& setup, const Step& step, const StepSite& site) {
  LaunchPlan plan = setup.plan;
  plan.command = Command::kRun;
  plan.remarks.clear();  // The pipeline's own job has printed them.
  plan.workers.variables.clear();
  plan.workers.is_module = step.is_module;
  if (step.framework) plan.workers.framework = step.framework;
  if (step.max_restarts) plan.failures.max_restarts = *step.max_restarts;

  const Placement& outer = setup.plan.placement;
  plan.placement = {.workers = step.workers ? step.workers : outer.workers,
                    .job_id = setup.node.rules().job_id() + "." + step.name,
                    .local_addr = outer.local_addr};
  if (const int nodes = step.nodes.value_or(site.place.nodes()); nodes > 1) {
    plan.placement.SetDefaults(nodes, site.place.node_rank(),
                               site.place.first_host(), site.port,
                               "the pipeline");
  } else {
    // As --standalone, but that would replace the id.
    plan.placement.backend = Backend::kC10d;
    plan.placement.endpoint = {Endpoint{"localhost", 0}, "the pipeline"};
  }
  return plan;
}

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread.
void SetVariables(const Setup& setup, const StepCommand& command,
                  const std::string& folder) {
  for (const auto& [name, value] : setup.node.environment) {
    // What a PET_ variable said is in the plan by now.
    if (name.starts_with("PET_") || name == kResultFileVariable ||
        name == kInputsVariable) {
      unsetenv(name.c_str());
    }
  }
  Environment variables = command.variables;
  variables[kResultFolderVariable] = folder;
  variables["MUSTER_INPUTS_FILE"] = folder + "/inputs.json";
  if (command.InputsFit()) variables[kInputsVariable] = command.inputs;
  if (!setup.token.empty()) variables[kTokenVariable] = setup.token;
  for (const auto& [name, value] : variables) {
    setenv(name.c_str(), value.c_str(), 1);
  }
}
// NOLINTEND(concurrency-mt-unsafe)

// Empty if there is none. An error's message lacks its subject, as in "is
// empty".
absl::StatusOr<std::string> ReadResult(const std::string& path) {
  std::error_code error;
  if (!fs::exists(path, error)) return "";
  const std::optional<std::string> text = ReadFile(path, kMaxResultBytes + 1);
  if (!text) return absl::DataLossError("is no file that can be read");
  if (text->size() <= kMaxResultBytes) {
    return text->empty()
               ? absl::DataLossError("is empty. Close it before exiting")
               : CompactJson(*text, kMaxResultDepth);
  }
  return absl::DataLossError(absl::StrFormat(
      "is larger than %d MiB. Keep the data in a file, and pass its path",
      kMaxResultBytes >> 20));
}

// `report` is what --report wrote, or else why the job could not begin.
StepEnding Interpret(const Driver::StepExit& exit, const std::string& report,
                     const std::string& host) {
  StepEnding ending{exit.cancelled ? StepEnding::kCancelled
                                   : StepEnding::kLocalFailure};
  proto::StepOutcome& outcome = ending.outcome;
  if (WIFSIGNALED(exit.wait_status)) {
    outcome.set_exit_status(kExitUnavailable);
    outcome.set_was_stopped(true);
    outcome.set_problem(absl::StrCat("its agent on ", host, " was killed by ",
                                     SignalName(WTERMSIG(exit.wait_status))));
    return ending;
  }
  outcome.set_exit_status(WEXITSTATUS(exit.wait_status));
  const absl::StatusOr<std::string> json = CompactJson(report, kMaxResultDepth);
  const std::string cause = JsonFieldAsText(json.value_or(""), "cause");
  // The workers have succeeded, so the step has, but some output is lost.
  ending.lost_output = outcome.exit_status() == EX_IOERR &&
                       JsonFieldAsText(json.value_or(""), "exit_status") == "0";
  if (ending.lost_output) outcome.set_exit_status(0);
  if (outcome.exit_status() == 0 || cause == "worker_failed" ||
      cause == "hung") {
    ending.kind = StepEnding::kCommonVerdict;
  }
  outcome.set_was_stopped(cause == "interrupted" || cause == "node_left" ||
                          cause == "requested");
  if (outcome.exit_status() != 0) {
    outcome.set_problem(json.ok() ? absl::StrCat("its job ended with status ",
                                                 outcome.exit_status())
                                  : absl::StrCat("on ", host, ", ", report));
  }
  return ending;
}

void TakeResult(const std::string& report, const std::string& folder,
                StepEnding& ending) {
  uint32_t generation = 0;
  const std::string json = CompactJson(report, kMaxResultDepth).value_or("");
  const absl::StatusOr<std::string> result =
      absl::SimpleAtoi(JsonFieldAsText(json, "generation"), &generation)
          ? ReadResult(ResultFile(folder, generation, 0))
          : absl::DataLossError("cannot be found: the job left no report");
  ending.result = result.value_or("");
  if (result.ok()) return;
  ending.outcome.set_exit_status(EX_DATAERR);
  ending.outcome.set_problem(
      absl::StrCat("its $MUSTER_RESULT_FILE ", result.status().message()));
}

}  // namespace

bool StepCommand::InputsFit() const {
  return sizeof kInputsVariable + inputs.size() + 1 <= kMaxVariableBytes;
}

absl::StatusOr<StepCommand> CommandFor(const Step& step,
                                       const InputValues& values) {
  StepCommand command{.words = {step.run[0]}, .inputs = InputsJson(values)};
  for (size_t i = 1; i < step.run.size(); ++i) {
    ASSIGN_OR_RETURN(command.words.emplace_back(),
                     FillArgument(step.run[i], values));
  }
  for (const auto& [name, text] : step.env) {
    ASSIGN_OR_RETURN(command.variables[name], FillVariable(text, values));
  }
  return command;
}

absl::StatusOr<StepEnding> RunStepJob(Driver& driver, const Setup& setup,
                                      const Step& step,
                                      const StepCommand& command,
                                      const StepSite& site) {
  const std::string folder = site.scratch + "/" + step.name;
  // Cleaners of /tmp may have taken its parent, during a long step.
  MakePrivateFolder(folder, {});
  RETURN_IF_ERROR(WriteFile(folder + "/inputs.json", command.inputs));
  // The report is kept in memory, since the folder is removed at once if the
  // driver is killed.
  const UniqueFd memory = MemoryFile("report");
  if (!memory.valid()) return absl::ResourceExhaustedError(ErrorText(errno));
  const std::string report_file = absl::StrCat("/proc/self/fd/", memory.get());

  const auto job = [&] {
    SetVariables(setup, command, folder);
    LaunchPlan plan = PlanFor(setup, step, site);
    plan.workers.command = command.words;
    plan.failures.report_file = {report_file, "the step's report"};
    const absl::Status refusal = RunNode(plan);
    WriteFully(memory.get(), std::string(refusal.message()));
    _exit(kExitUsage);
  };
  proto::StoreRequest cancel_key;
  cancel_key.set_name("cancelled/" + step.name);
  ASSIGN_OR_RETURN(const Driver::StepExit exit,
                   driver.RunStep(job, cancel_key.name()));

  const std::string report =
      ReadWholeFile(report_file, kMaxReportBytes).value_or("");
  StepEnding ending = Interpret(exit, report, setup.node.self().host());
  if (ending.outcome.exit_status() == 0 && site.place.node_rank() == 0) {
    TakeResult(report, folder, ending);
  }
  std::error_code ignored;
  fs::remove_all(folder, ignored);
  if (ending.kind == StepEnding::kLocalFailure) {
    RETURN_IF_ERROR(driver.Set(cancel_key, "").status());
  }
  return ending;
}

}  // namespace muster::pipeline
