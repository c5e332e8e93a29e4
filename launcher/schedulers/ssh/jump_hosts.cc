#include "launcher/schedulers/ssh/jump_hosts.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "launcher/schedulers/ask/ask_programs.h"
#include "launcher/schedulers/ssh/remote_shell.h"

namespace muster {
namespace {

// A configuration may run commands, or look names up.
constexpr absl::Duration kTimeToAnswer = absl::Seconds(10);

std::string JumpHostIn(const std::string& settings) {
  for (absl::string_view line : absl::StrSplit(settings, '\n')) {
    if (absl::ConsumePrefix(&line, "proxyjump ")) {
      return std::string(line.substr(0, line.find(',')));
    }
    if (absl::StartsWith(line, "proxycommand ")) return std::string(line);
  }
  return "";
}

}  // namespace

std::vector<std::string> JumpHostsOf(const std::vector<std::string>& logins,
                                     const Environment& environment) {
  if (logins.size() <= kLoginsPerJumpHost || !UsesOpenSsh(environment)) {
    return std::vector<std::string>(logins.size());
  }
  std::vector<std::vector<std::string>> commands;
  commands.reserve(logins.size());
  for (const std::string& login : logins) {
    commands.push_back(SshSettingsCommand(login, environment));
  }
  std::vector<std::string> answers =
      AskPrograms(commands, environment, kTimeToAnswer);
  for (std::string& answer : answers) answer = JumpHostIn(answer);
  return answers;
}

}  // namespace muster
