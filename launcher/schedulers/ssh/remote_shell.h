// The ssh command for a host, and the script that finds muster there.
#ifndef LAUNCHER_SCHEDULERS_SSH_REMOTE_SHELL_H_
#define LAUNCHER_SCHEDULERS_SSH_REMOTE_SHELL_H_

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/environment.h"
#include "launcher/runtime/setup/installation.h"

namespace muster {

// The sole argument of `muster run` or `muster check` on a node. The first,
// with a BuildName after it, only succeeds or fails.
inline constexpr char kIsBuildFlag[] = "--is-build=";
inline constexpr char kForFrontEndFlag[] = "--for-front-end";

// The script's lines begin with this, unlike whatever a login prints. The rest
// is the path of a file that it wants, or kScriptIsDone.
inline constexpr char kScriptMark[] = "muster-script: ";
inline constexpr char kScriptIsDone[] = "done";

// Whether the program that reaches a host is named ssh, and takes its options.
bool UsesOpenSsh(const Environment& environment);

// Prints ssh's settings for a host, without connecting.
std::vector<std::string> SshSettingsCommand(const std::string& login,
                                            const Environment& environment);

// Waits for a line on stdin, and then runs `sh` there, which any login shell
// can. ssh gives up on a host that is silent for `silence_limit`.
std::vector<std::string> SshCommand(const std::string& login,
                                    absl::Duration silence_limit,
                                    const Environment& environment);

// For that sh's stdin. It enters our working folder, and becomes this build of
// muster: the one at `program` or on PATH, or else a copy of `files`.
std::string NodeScript(const std::string& program,
                       const std::string& subcommand,
                       const std::vector<InstalledFile>& files,
                       const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SSH_REMOTE_SHELL_H_
