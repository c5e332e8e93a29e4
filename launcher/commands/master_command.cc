#include "launcher/commands/master_command.h"

#include <csignal>
#include <utility>

#include "common/status_macros.h"
#include "launcher/config/launch_plan.h"
#include "launcher/core/kv/key_table.h"
#include "launcher/runtime/daemon/daemon.h"
#include "launcher/runtime/daemon/systemd.h"
#include "launcher/runtime/process/spawn.h"
#include "launcher/runtime/setup/listeners.h"
#include "launcher/runtime/setup/security_options.h"

namespace muster {
namespace {

absl::StatusOr<UniqueFd> OpenListener(const Settings& flags,
                                      const Environment& environment) {
  ASSIGN_OR_RETURN(UniqueFd activated, ActivatedSocket(environment));
  if (activated.valid()) return activated;
  const Setting given{"--listen", flags.Text("listen", "0.0.0.0")};
  ASSIGN_OR_RETURN(const Endpoint address,
                   ParseListenAddress(given, kC10dPort));
  return ListenAt({address, given});
}

}  // namespace

absl::Status RunMaster(const Settings& flags) {
  DaemonOptions options{.environment = CurrentEnvironment()};
  ASSIGN_OR_RETURN(const SecretPlan secret, ReadSecretPlan(flags));
  ASSIGN_OR_RETURN(const MonitoringPlan monitoring, ReadMonitoringPlan(flags));
  ASSIGN_OR_RETURN(options.identity, ReadIdentity(secret, options.environment));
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
  ASSIGN_OR_RETURN(options.telemetry, OpenTelemetry(monitoring));

  RaiseOpenFileLimit();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return RunDaemon(std::move(options));
}

}  // namespace muster
