#include "launcher/commands/run/worker_command.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/base/template.h"
#include "launcher/commands/run/framework_choice.h"
#include "launcher/commands/run/python_choice.h"
#include "launcher/commands/run/store_choice.h"
#include "launcher/runtime/frameworks/framework.h"
#include "launcher/schedulers/ssh/own_build.h"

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

// The text of the Python script or module, as far as it can be found.
std::string ReadPython(const CommandLine& line, const std::string& script) {
  std::vector<std::string> sources = {script};
  if (line.flags.Has("module")) {
    const std::string module =
        absl::StrReplaceAll(line.command[0], {{".", "/"}});
    sources = {module + ".py", module + "/__main__.py"};
  }
  std::string text;
  for (const std::string& source : sources) {
    absl::StrAppend(&text, "\n", ReadFile(source).value_or(""));
  }
  return text;
}

absl::Status RefusePlugIns(const Settings& flags) {
  RETURN_IF_ERROR(flags.Time("monitor-interval", {}).status());
  RETURN_IF_ERROR(
      flags.Choice("start-method", {"spawn", "fork", "forkserver"}).status());
  if (flags.Text("event-log-handler", "null") != "null") {
    return flags.Find("event-log-handler")
        ->Invalid("null: muster loads no Python plug-in. Use --report FILE");
  }
  if (flags.Text("logs-specs", "default") != "default") {
    return flags.Find("logs-specs")
        ->Invalid(
            "default: muster loads no Python plug-in. Use --log-dir, "
            "--redirects, --tee or --label");
  }
  return absl::OkStatus();
}

bool IsModuleName(absl::string_view name) {
  const std::vector<absl::string_view> parts = absl::StrSplit(name, '.');
  return std::ranges::all_of(parts, [](absl::string_view part) {
    return !part.empty() && !absl::ascii_isdigit(part[0]) &&
           std::ranges::all_of(part, [](unsigned char c) {
             return absl::ascii_isalnum(c) || c == '_' || c >= 0x80;
           });
  });
}

absl::Status ReadPreload(const CommandLine& line, bool runs_python,
                         WorkerOptions& workers) {
  const Setting* given = line.flags.Find("preload");
  if (given == nullptr) return absl::OkStatus();
  for (absl::string_view name : absl::StrSplit(given->value, ',')) {
    name = absl::StripAsciiWhitespace(name);
    if (!IsModuleName(name) || absl::EndsWith(name, ".py")) {
      return given->Invalid(
          "names of modules as `import` takes them, as in torch,transformers");
    }
    workers.preload.emplace_back(name);
  }
  const std::string& script = line.command.front();
  if (!runs_python) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--preload needs a Python script or module, but ",
        line.flags.Has("no-python")
            ? "--no-python is given"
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

}  // namespace

absl::Status ReadRunCommand(const CommandLine& line,
                            const Invocation& invocation,
                            NodeOptions& options) {
  const Settings& flags = line.flags;
  RETURN_IF_ERROR(RefusePlugIns(flags));
  if (line.command.empty()) {
    return absl::InvalidArgumentError(
        "no script to run. Usage: muster run [flags] SCRIPT [arguments]");
  }
  const bool run_path = flags.Has("run-path");
  if (flags.Has("module") && flags.Has("no-python") && !run_path) {
    return absl::InvalidArgumentError(
        "--module needs Python, and --no-python forbids it. Give one of them.");
  }

  WorkerOptions& workers = options.workers;
  const std::string& script = line.command.front();
  std::optional<std::string> program;
  if (!run_path && !flags.Has("module")) {
    program = flags.Has("no-python") ? script : AsProgram(script);
  }
  RETURN_IF_ERROR(ReadPreload(line, /*runs_python=*/!program, workers));
  if (program) {
    workers.program = {*program};
    workers.arguments.assign(line.command.begin() + 1, line.command.end());
  } else {
    workers.program = {ChoosePython(invocation.program, options.environment),
                       "-u"};
    workers.arguments = line.command;
    if (run_path)
      workers.program.insert(workers.program.end(), {"-c", kRunPath});
    if (flags.Has("module") && !run_path) {
      workers.program.emplace_back("-m");
    } else if (!absl::StrContains(script, '$') && script != "-") {
      workers.script = script;
    }
  }

  RETURN_IF_ERROR(ChooseFramework(line, invocation, options));
  if (!program && FrameworkOf(options.rules()).takes_local_rank_argument) {
    // It must agree with LOCAL_RANK.
    workers.arguments.insert(workers.arguments.begin() + 1,
                             flags.Has("virtual-local-rank")
                                 ? "--local_rank=0"
                                 : "--local_rank=$local_rank");
  }
  return ChooseStore(line, ReadPython(line, workers.script), options);
}

absl::Status ReadCheckCommand(const CommandLine& line, NodeOptions& options) {
  if (!line.command.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("muster check brings its own workers, but got '",
                     line.command.front(), "'. Use muster run for a script."));
  }
  ASSIGN_OR_RETURN(const std::string device,
                   line.flags.Choice("device", {"auto", "gpu", "cpu"}));
  options.workers.program = {CheckWorkerFile(), "--device", device};
  options.serves_store = false;
  return absl::OkStatus();
}

}  // namespace muster
