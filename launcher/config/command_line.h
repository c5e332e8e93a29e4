// The parser of every command line, driven by command_table.h. No flag library
// would do, because `muster run` must read a line as torchrun's argparse does:
// with dashes or underscores, with prefixes that stay valid although muster
// adds flags, and with defaults from PET_ variables.
#ifndef LAUNCHER_CONFIG_COMMAND_LINE_H_
#define LAUNCHER_CONFIG_COMMAND_LINE_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/environment.h"
#include "launcher/config/command_table.h"
#include "launcher/config/settings.h"

namespace muster {

struct ParsedCommand {
  struct Word {
    std::string text;
    std::string flag;  // of which it is the name or the value, if any
  };

  // The user's own words, less these flags, for muster on another machine.
  std::vector<std::string> ArgumentsWithout(
      const std::vector<std::string>& names) const;

  const Command* command = nullptr;
  Settings flags;
  std::vector<std::string> variables;  // the value of each --env
  std::string operation;               // of `muster kv`
  std::vector<std::string> operands;   // for `run`, the script and all after it
  std::vector<Word> words;
};

// All errors below are InvalidArgument, with a suggestion where there is one.

absl::StatusOr<const Command*> FindCommand(const std::string& name);

// `typed` is "--name", "-n", or another spelling that the command allows.
absl::StatusOr<const Flag*> FindFlag(const Command& command,
                                     const std::string& typed);

// Tells flags from operands. The line may be unfinished, as for completion.
absl::StatusOr<ParsedCommand> SplitCommand(
    const Command& command, std::span<const std::string> arguments,
    const Environment& environment);

// Also checks the number of operands, unless --help is given.
absl::StatusOr<ParsedCommand> ParseCommand(
    const Command& command, std::span<const std::string> arguments,
    const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_CONFIG_COMMAND_LINE_H_
