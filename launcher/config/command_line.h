// Splits a command line the way that torchrun's argparse does. No flag library
// would: both spellings, prefixes that stay valid although we add flags, and
// defaults from PET_ variables.
#ifndef LAUNCHER_CONFIG_COMMAND_LINE_H_
#define LAUNCHER_CONFIG_COMMAND_LINE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/environment.h"
#include "launcher/config/flags.h"
#include "launcher/config/settings.h"

namespace muster {

// How this process was called.
struct Invocation {
  bool as_torchrun() const {
    return program.substr(program.rfind('/') + 1) == "torchrun";
  }

  Subcommand subcommand = Subcommand::kRun;
  std::string program;  // argv[0]
};

inline const char* NameOf(Subcommand subcommand) {
  constexpr const char* kNames[] = {"run", "check", "master", "pipeline"};
  return kNames[static_cast<int>(subcommand)];
}

struct CommandLine {
  Settings flags;
  std::vector<std::string> variables;  // each --env
  std::vector<std::string> command;    // the script and all that follows it
};

// Returns InvalidArgument, with a suggestion where there is one.
absl::StatusOr<CommandLine> ParseCommandLine(
    Subcommand subcommand, const std::vector<std::string>& arguments,
    const Environment& environment);

// The candidate that `word` is most likely a slip for.
std::optional<std::string> Suggest(const std::string& word,
                                   const std::vector<std::string>& candidates);

}  // namespace muster

#endif  // LAUNCHER_CONFIG_COMMAND_LINE_H_
