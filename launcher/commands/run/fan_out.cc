#include "launcher/commands/run/fan_out.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/commands/run/inferred_placement.h"
#include "launcher/commands/run/security_options.h"
#include "launcher/runtime/security/token.h"
#include "launcher/schedulers/slurm/slurm.h"
#include "launcher/schedulers/ssh/own_build.h"

namespace muster {
namespace {

bool TakesValue(const std::string& name) {
  return std::ranges::any_of(FlagGroups(), [&](const FlagGroup& group) {
    const auto flag = std::ranges::find(group.flags, name, &Flag::name);
    return flag != group.flags.end() && !flag->is_switch();
  });
}

}  // namespace

std::string FlagAsWord(const std::string& name, const std::string& value) {
  return TakesValue(name) ? absl::StrCat("--", name, "=", value) : "--" + name;
}

absl::StatusOr<Environment> ReadPassedVariables(
    const CommandLine& line, const Environment& environment) {
  Environment passed;
  for (const std::string& word : line.variables) {
    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    if (name.empty()) {
      return absl::InvalidArgumentError(
          "--env has no name before its value. Write NAME or NAME=VALUE.");
    }
    if (equals == std::string::npos && !environment.contains(name)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "--env names %s, which is not set. Export it, or write %s=VALUE.",
          name, name));
    }
    passed[name] = equals == std::string::npos ? environment.at(name)
                                               : word.substr(equals + 1);
  }
  return passed;
}

bool FansOutThroughSrun(const Invocation& invocation, const Settings& flags,
                        const Environment& environment) {
  return !invocation.as_torchrun() && !IsPlaced(flags, environment) &&
         !HasBootstrap(environment) && NodesOfBatchJob(environment) > 1;
}

absl::Status BecomeSrun(const Invocation& invocation, const CommandLine& line,
                        Environment environment) {
  ASSIGN_OR_RETURN(
      const std::string token,
      ReadSecret(line.flags, environment, WithoutOwnSecret::kMakeOne));
  if (!token.empty()) setenv(kTokenVariable, token.c_str(), 1);

  std::vector<std::string> words = SrunCommand(environment);
  words.insert(words.end(), {PathAsCalled(invocation.program, environment),
                             NameOf(invocation.subcommand)});
  for (const auto& [name, setting] : line.flags.all()) {
    // A PET_ variable goes along by itself, and the file may be only here.
    if (!setting.source.starts_with("--") || name == "token-file" ||
        name == "env")
      continue;
    words.push_back(FlagAsWord(name, setting.value));
  }
  words.emplace_back("--");
  words.insert(words.end(), line.command.begin(), line.command.end());
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);

  WriteFully(STDERR_FILENO,
             absl::StrFormat("muster: starting on the batch job's %d nodes "
                             "through srun. --standalone keeps to this one.\n",
                             NodesOfBatchJob(environment)));
  execvp(pointers[0], pointers.data());
  return absl::InvalidArgumentError(
      absl::StrCat("cannot run srun: ", ErrorText(errno), ". Put it on PATH."));
}

}  // namespace muster
