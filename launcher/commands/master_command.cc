#include "launcher/commands/master_command.h"

#include <unistd.h>

#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/commands/run/listen_options.h"
#include "launcher/commands/run/meeting_place.h"
#include "launcher/commands/run/security_options.h"
#include "launcher/config/command_line.h"
#include "launcher/config/help.h"
#include "launcher/core/kv/key_table.h"
#include "launcher/runtime/daemon/daemon.h"
#include "launcher/runtime/daemon/systemd.h"
#include "launcher/runtime/process/spawn.h"

namespace muster {
namespace {

absl::StatusOr<UniqueFd> OpenListener(const Settings& flags,
                                      const Environment& environment) {
  ASSIGN_OR_RETURN(UniqueFd activated, ActivatedSocket(environment));
  if (activated.valid()) return activated;
  return ListenAt({"--listen", flags.Text("listen", "0.0.0.0")}, kC10dPort);
}

}  // namespace

absl::Status RunMaster(const std::vector<std::string>& arguments) {
  DaemonOptions options{.environment = CurrentEnvironment()};
  ASSIGN_OR_RETURN(
      const CommandLine line,
      ParseCommandLine(Subcommand::kMaster, arguments, options.environment));
  const Settings& flags = line.flags;
  if (flags.Has("help")) {
    WriteFully(STDOUT_FILENO, Help(Subcommand::kMaster));
    return absl::OkStatus();
  }
  if (!line.command.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("a master runs no command, such as '", line.command[0],
                     "'. Give that to `muster run` on each node."));
  }
  ASSIGN_OR_RETURN(options.identity, ReadIdentity(flags, options.environment));
  options.state_folder = flags.Text(
      "state-dir", Lookup(options.environment, "STATE_DIRECTORY").value_or(""));
  if (options.state_folder.empty()) {
    return absl::InvalidArgumentError(
        "a standing master needs a folder for its jobs. Give --state-dir DIR.");
  }
  ASSIGN_OR_RETURN(
      const size_t megabytes,
      flags.Int("kv-quota-mb", KeyTable::kDefaultQuota >> 20, 1, kAny));
  options.key_quota = megabytes << 20;
  ASSIGN_OR_RETURN(options.listener, OpenListener(flags, options.environment));
  ASSIGN_OR_RETURN(options.telemetry, OpenTelemetry(flags));

  RaiseOpenFileLimit();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return RunDaemon(std::move(options));
}

}  // namespace muster
