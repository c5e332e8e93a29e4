#include "launcher/config/help.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace muster {
namespace {

constexpr size_t kFlagColumn = 30;
constexpr size_t kCommandColumn = 14;
constexpr size_t kWidth = 79;

// `term` on the left, and `help` wrapped to the right of `column`.
std::string Row(const std::string& term, const std::string& help,
                size_t column = kFlagColumn) {
  std::string line = term.empty() ? "" : "  " + term;
  std::string text;
  const auto break_line = [&] { text += std::exchange(line, "") + "\n"; };
  if (line.size() >= column) break_line();
  for (const absl::string_view word : absl::StrSplit(help, ' ')) {
    if (line.size() + 1 + word.size() > kWidth) break_line();
    line.resize(std::max(line.size(), column), ' ');
    absl::StrAppend(&line, " ", word);
  }
  break_line();
  return text;
}

std::string Term(const Flag& flag) {
  return absl::StrCat(
      flag.letter == '\0' ? "" : std::string{'-', flag.letter, ',', ' '}, "--",
      flag.name, flag.is_switch() ? "" : " ", flag.value);
}

}  // namespace

std::string Overview() {
  std::string text =
      "Usage: muster COMMAND [flags]\n\n"
      "Launches jobs that span many machines.\n\n";
  for (const Command& command : Commands()) {
    if (command.is(Command::kHelp)) continue;
    absl::StrAppend(&text, command.heading,
                    Row(command.name, command.summary, kCommandColumn));
  }
  return text +
         "\n`muster help COMMAND` or `muster COMMAND --help` shows a command's "
         "flags.\n";
}

std::string Help(const Command& command) {
  std::string text = absl::StrCat("Usage: muster ", command.name,
                                  *command.synopsis == '\0' ? "" : " ",
                                  command.synopsis, "\n", command.description);
  if (command.is(Command::kKv)) {
    text += "\nOperations:\n";
    for (const KvOperation& operation : KvOperations()) {
      text += Row(absl::StrCat(operation.name, " ", operation.synopsis),
                  operation.help);
    }
  }
  std::string variables;
  for (const FlagGroup& group : FlagGroups()) {
    std::string rows;
    for (const Flag& flag : group.flags) {
      if (!command.is(flag.commands)) continue;
      rows += Row(Term(flag), flag.help);
      if (flag.origin != Flag::kTorchrun) continue;
      absl::StrAppend(&variables, variables.empty() ? "" : " ",
                      VariableOf(flag));
    }
    if (!rows.empty()) absl::StrAppend(&text, "\n", group.title, ":\n", rows);
  }
  if (!variables.empty()) {
    text += "\nVariables that give a flag its default, as with torchrun:\n" +
            Row("", variables, 1);
  }
  return text + command.footer;
}

}  // namespace muster
