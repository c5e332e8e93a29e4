#include "launcher/cli/framework_choice.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "launcher/frameworks/framework.h"
#include "launcher/frameworks/mpi.h"
#include "launcher/frameworks/mpi_program.h"
#include "launcher/process/files.h"

namespace muster {
namespace {

constexpr size_t kWrapperBytes = 16 << 10;
constexpr int kMaxFilesLookedAt = 32;

// An import that is indented may be one that never runs.
bool ImportsMpi4py(const std::string& python) {
  return std::ranges::any_of(
      std::array{"import mpi4py", "from mpi4py"}, [&](const char* statement) {
        return python.starts_with(statement) ||
               absl::StrContains(python, absl::StrCat("\n", statement));
      });
}

// The words of a command, and of the shell scripts that it names.
std::vector<std::string> Words(const std::vector<std::string>& command) {
  std::string text = absl::StrJoin(command, " ");
  for (const std::string& word : command) {
    if (&word != command.data() && !word.ends_with(".sh")) continue;
    if (!word.ends_with(".sh") && ReadFile(word, 2) != "#!") continue;
    const std::string script = ReadFile(word, kWrapperBytes).value_or("");
    for (const absl::string_view line : absl::StrSplit(script, '\n')) {
      absl::StrAppend(&text, " ", line.substr(0, line.find('#')));
    }
  }
  return absl::StrSplit(text, absl::ByAnyChar(" \t\n;&|()\"'"),
                        absl::SkipEmpty());
}

// For `numactl ./program`, `python script.py` and the like.
bool WrapsMpi(const std::vector<std::string>& command) {
  const std::vector<std::string> words = Words(command);
  const auto launches = [](const std::string& word) {
    const std::string name = word.substr(word.rfind('/') + 1);
    return name.starts_with("mpirun") || name.starts_with("mpiexec") ||
           name == "srun";
  };
  if (std::ranges::any_of(words, launches)) return false;
  int files = 0;
  for (size_t i = 1; i < words.size() && files < kMaxFilesLookedAt; ++i) {
    const std::string& word = words[i];
    if (words[i - 1] == "-m" && word.starts_with("mpi4py")) return true;
    if (word.ends_with(".py")) {
      ++files;
      if (ImportsMpi4py(ReadFile(word).value_or(""))) return true;
    } else if (absl::StrContains(word, '/')) {
      ++files;
      if (MpiOfProgram(word) != Mpi::kNone) return true;
    }
  }
  return false;
}

}  // namespace

absl::Status ChooseFramework(const CommandLine& line,
                             const Invocation& invocation,
                             const std::string& python, NodeOptions& options) {
  const Settings& flags = line.flags;
  ASSIGN_OR_RETURN(std::string name,
                   flags.Choice("framework", FrameworkNames()));
  const bool infers = !flags.Has("framework") && !invocation.as_torchrun();
  if (infers || name == kMpi.name) {
    const WorkerOptions& workers = options.workers;
    const bool is_python = workers.program.size() > 1;
    const std::string& program = workers.program.front();
    const Mpi mpi =
        is_python ? Mpi::kNone
                  : MpiOfProgram(
                        FindProgram(program, options.environment).value_or(""));
    if (mpi == Mpi::kOpenMpi && (options.rules().max_nodes() > 1 ||
                                 flags.Text("nproc-per-node", "1") != "1")) {
      return absl::InvalidArgumentError(
          absl::StrCat(program, " ", kOpenMpiRefusal));
    }
    if (is_python
            ? ImportsMpi4py(python) ||
                  (flags.Has("module") && line.command[0].starts_with("mpi4py"))
            : mpi != Mpi::kNone || WrapsMpi(line.command)) {
      name = kMpi.name;
    }
  }
  proto::Hello& hello = options.agent.hello;
  hello.mutable_rules()->set_framework(name);
  hello.set_wants_layout(FrameworkOf(hello.rules()).wants_layout);
  return absl::OkStatus();
}

}  // namespace muster
