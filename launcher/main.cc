#include <fcntl.h>

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/bootstrap.h"
#include "launcher/base/event/exhaustion.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"
#include "launcher/commands/kv/kv_command.h"
#include "launcher/commands/master_command.h"
#include "launcher/commands/pipeline/command.h"
#include "launcher/commands/run/commands.h"
#include "launcher/commands/run/own_agent.h"
#include "launcher/commands/steering/commands.h"
#include "launcher/commands/token_command.h"
#include "launcher/commands/version_text.h"
#include "launcher/config/command_line.h"
#include "launcher/config/help.h"
#include "launcher/core/job_rules.h"
#include "launcher/runtime/frameworks/pmix/helper.h"

// From the build.
extern const char* const muster_commit;

namespace muster {
namespace {

// Otherwise a socket could become a standard stream, and get workers' output.
// It runs before the libraries' initialisers, which open descriptors.
[[gnu::constructor(101)]] void OpenMissingStandardStreams() {
  for (int fd = 0; fd < 3; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

absl::Status Print(const std::string& text) {
  WriteFully(STDOUT_FILENO, text);
  return absl::OkStatus();
}

absl::Status Dispatch(const std::vector<std::string>& words) {
  const std::string& invoked_as = words[0];
  if (Invocation{.program = invoked_as}.as_torchrun()) {
    return Launch(Subcommand::kRun, invoked_as,
                  {words.begin() + 1, words.end()});
  }
  if (words.size() == 1) {
    return absl::InvalidArgumentError("no command given.\n" + Overview());
  }
  const std::string& command = words[1];
  const std::vector<std::string> arguments(words.begin() + 2, words.end());
  if (command == "run") return Launch(Subcommand::kRun, invoked_as, arguments);
  if (command == "check")
    return Launch(Subcommand::kCheck, invoked_as, arguments);
  if (command == "kv") _exit(RunKv(arguments));
  if (command == "master") return RunMaster(arguments);
  if (command == "token") return MakeToken(arguments);
  if (command == "pipeline") return RunPipeline(invoked_as, arguments);
  std::vector<std::string> commands = {"status", "logs",       "stacks",
                                       "signal", "restart",    "drain",
                                       "stop",   "completions"};
  if (std::ranges::count(commands, command) > 0) {
    return RunRemoteControl(command, arguments);
  }
  if (command == kOwnAgentCommand) return ServeAsOwnAgent();
  if (command == kPmixHelperCommand) RunPmixHelper();
  if (command == "--version") return Print(VersionText(muster_commit));
  if (command == "--help" || command == "-h" || command == "help") {
    return Print(Overview());
  }
  commands.insert(commands.end(), {"run", "check", "pipeline", "kv", "master",
                                   "token", "--help", "--version"});
  return absl::InvalidArgumentError(absl::StrCat(
      "unknown command '", command, "'. Did you mean `muster ",
      Suggest(command, commands).value_or("run " + command), "`?"));
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  if (argc < 1) return muster::kExitUsage;
  muster::ExplainExhaustion();
  const absl::Status status = muster::Dispatch({argv, argv + argc});
  if (status.ok()) return 0;
  const std::string message = muster::Printable(std::string(status.message()));
  muster::WriteFully(
      STDERR_FILENO,
      absl::StrCat("muster: ", message, message.ends_with('\n') ? "" : "\n"));
  return muster::kExitUsage;
}
