#include "launcher/runtime/setup/worker_command.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/base/template.h"
#include "launcher/runtime/frameworks/framework.h"
#include "launcher/runtime/setup/installation.h"
#include "launcher/runtime/setup/python_choice.h"

namespace muster {
namespace {

// Leaves the file that PyTorch's @record would, without importing PyTorch.
constexpr char kRunPath[] = R"(import runpy, sys
del sys.argv[0]
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
except Exception as error:
    import json, os, time, traceback
    if os.environ.get("TORCHELASTIC_ERROR_FILE"):
        with open(os.environ["TORCHELASTIC_ERROR_FILE"], "w") as file:
            json.dump({"message": {
                "message": f"{type(error).__name__}: {error}",
                "extraInfo": {"py_callstack": traceback.format_exc(),
                              "timestamp": str(int(time.time()))}}}, file)
    raise
)";

// The path to run, if `script` is a program and not something for Python.
std::optional<std::string> AsProgram(const std::string& script) {
  std::error_code error;
  if (script.ends_with(".py")) return std::nullopt;
  if (!std::filesystem::exists(script, error)) return script;
  const std::string start = ReadFile(script, 256).value_or("");
  const absl::string_view first_line = *absl::StrSplit(start, '\n').begin();
  if (!start.starts_with("\177ELF") &&
      (!start.starts_with("#!") || absl::StrContains(first_line, "python"))) {
    return std::nullopt;
  }
  return absl::StrContains(script, '/') ? script : "./" + script;
}

// muster's store speaks no TLS, so PyTorch must serve one that is to.
bool WantsTlsStore(const Environment& environment) {
  return std::ranges::any_of(environment, [](const auto& variable) {
    return variable.first.starts_with("TORCH_TCPSTORE_TLS_") &&
           !variable.second.empty();
  });
}

absl::Status ChooseStore(const WorkerPlan& plan, NodeOptions& options) {
  const Framework& framework = FrameworkOf(options.rules());
  const bool wants_tls = WantsTlsStore(options.environment);
  if (!plan.store) {
    const bool sharing_off =
        !options.rules().static_ranks() &&
        Lookup(options.environment, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE") ==
            "1";
    options.serves_store =
        !framework.binds_master_port && !sharing_off && !wants_tls;
    return absl::OkStatus();
  }
  options.serves_store = *plan.store == "agent";
  if (options.serves_store && framework.binds_master_port) {
    return plan.store.origin().Invalid(
        absl::StrCat("worker: rank 0 of ", framework.name,
                     " listens on MASTER_PORT itself"));
  }
  if (options.serves_store && wants_tls) {
    return plan.store.origin().Invalid(
        "worker while a TORCH_TCPSTORE_TLS_ variable is set: muster's store "
        "has no TLS");
  }
  return absl::OkStatus();
}

absl::Status CheckPreload(const WorkerPlan& plan, bool runs_python) {
  if (plan.preload.empty()) return absl::OkStatus();
  const std::string& script = plan.command.front();
  if (!runs_python) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--preload needs a Python script or module, but ",
        plan.no_python ? "--no-python is given"
                       : absl::StrCat("'", script, "' is no file of Python"),
        ". Name the script itself; PYTHON_EXEC chooses its Python."));
  }
  if (Substitute(script, {{"local_rank", ""}}) != Substitute(script, {})) {
    return absl::InvalidArgumentError(
        absl::StrCat("--preload needs one script for all workers, but got '",
                     script, "'. Pass $local_rank as an argument."));
  }
  return absl::OkStatus();
}

// Without --framework the job is one of torch, whose workers are also served
// MPI if they ask for it.
absl::Status SetFramework(const LaunchPlan& plan, NodeOptions& options) {
  const Given<std::string>& name = plan.workers.framework;
  RETURN_IF_ERROR(CheckFramework(name));
  options.workers.may_use_mpi = !name && !IsTorchrun(plan.invoked_as);
  proto::Hello& hello = options.agent.hello;
  hello.mutable_rules()->set_framework(name.value_or(kTorch.name));
  hello.set_wants_layout(FrameworkOf(hello.rules()).wants_layout);
  return absl::OkStatus();
}

void SetPythonCommand(const WorkerPlan& plan, const std::string& python,
                      NodeOptions& options) {
  WorkerOptions& workers = options.workers;
  const std::string& script = plan.command.front();
  workers.program = {python, "-u"};
  workers.arguments = plan.command;
  if (plan.run_path)
    workers.program.insert(workers.program.end(), {"-c", kRunPath});
  if (plan.is_module && !plan.run_path) {
    workers.program.emplace_back("-m");
  } else if (!absl::StrContains(script, '$') && script != "-") {
    workers.script = script;
  }
  if (FrameworkOf(options.rules()).takes_local_rank_argument) {
    // It must agree with LOCAL_RANK.
    workers.arguments.insert(workers.arguments.begin() + 1,
                             plan.virtual_local_rank
                                 ? "--local_rank=0"
                                 : "--local_rank=$local_rank");
  }
}

}  // namespace

absl::Status CheckFramework(const Given<std::string>& name) {
  return name ? name.origin().OneOf(FrameworkNames()).status()
              : absl::OkStatus();
}

absl::Status SetWorkerCommand(const LaunchPlan& plan, NodeOptions& options) {
  const WorkerPlan& wanted = plan.workers;
  WorkerOptions& workers = options.workers;
  if (plan.command == Command::kCheck) {
    workers.program = {CheckWorkerFile(), "--device=" + wanted.check_device};
    if (wanted.check_json) workers.program.emplace_back("--json");
    if (wanted.check_good_hosts) workers.program.emplace_back("--good-hosts");
    if (const std::string bind = options.bind_address.value_or("");
        !bind.empty()) {
      workers.program.push_back("--bind=" + bind);
    }
    options.serves_store = false;
    options.is_check = true;
    return absl::OkStatus();
  }
  const std::string& script = wanted.command.front();
  std::optional<std::string> program;
  if (!wanted.run_path && !wanted.is_module) {
    program = wanted.no_python ? script : AsProgram(script);
  }
  RETURN_IF_ERROR(CheckPreload(wanted, /*runs_python=*/!program));
  workers.preload = wanted.preload;
  RETURN_IF_ERROR(SetFramework(plan, options));
  if (program) {
    workers.program = {*program};
    workers.arguments.assign(wanted.command.begin() + 1, wanted.command.end());
  } else {
    SetPythonCommand(wanted, ChoosePython(plan.invoked_as, options.environment),
                     options);
  }
  return ChooseStore(wanted, options);
}

}  // namespace muster
