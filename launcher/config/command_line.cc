#include "launcher/config/command_line.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "launcher/config/help.h"
#include "launcher/config/suggest.h"

namespace muster {
namespace {

std::string Spelling(const Flag& flag) { return absl::StrCat("--", flag.name); }

std::vector<std::string> Spellings(const std::vector<const Flag*>& flags) {
  std::vector<std::string> names;
  names.reserve(flags.size());
  for (const Flag* flag : flags) names.push_back(Spelling(*flag));
  return names;
}

std::string Advice(const Command& command,
                   const std::optional<std::string>& meant) {
  if (meant) return absl::StrCat("Did you mean ", *meant, "?");
  if (command.is(Command::kRun)) {
    return "A script's own flags go after its name; --help lists ours.";
  }
  if (command.is(Command::kExec)) {
    return "A command's own flags go after its name; --help lists ours.";
  }
  return absl::StrCat("See `muster ", command.name, " --help`.");
}

absl::Status UnknownFlag(const Command& command, const std::string& typed,
                         std::string spelling) {
  if (!spelling.starts_with("--")) spelling.insert(0, "-");
  if (command.is(Command::kSteering)) {
    // `muster run` has other names for these two.
    if (spelling == "--rdzv-id") spelling = "--job";
    if (spelling == "--rdzv-endpoint") spelling = "--endpoint";
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "unknown flag ", typed, ". ",
      Advice(command, Suggest(spelling, Spellings(FlagsOf(command))))));
}

absl::StatusOr<const KvOperation*> FindOperation(const std::string& name) {
  std::vector<std::string> names;
  for (const KvOperation& operation : KvOperations()) {
    if (name == operation.name) return &operation;
    names.emplace_back(operation.name);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown operation '", name, "'. ",
                   Advice(CommandOf(Command::kKv), Suggest(name, names))));
}

class Splitter {
 public:
  Splitter(const Command& command, std::span<const std::string> arguments)
      : command_(command), rest_(arguments), parsed_{.command = &command} {}

  absl::StatusOr<ParsedCommand> Split(const Environment& environment) {
    RETURN_IF_ERROR(ReadVariables(environment));
    while (!rest_.empty()) {
      if (!flags_ended_ && rest_[0] == "--") {
        Take("");
        flags_ended_ = true;
      } else {
        RETURN_IF_ERROR(IsFlag(rest_[0]) ? ReadFlag() : ReadOperand());
      }
    }
    parsed_.flags = Settings(std::move(flags_));
    return std::move(parsed_);
  }

 private:
  std::string Take(const char* flag) {
    parsed_.words.push_back({rest_[0], flag});
    rest_ = rest_.subspan(1);
    return parsed_.words.back().text;
  }

  bool IsFlag(const std::string& word) const {
    if (flags_ended_ || word.size() < 2 || word[0] != '-') return false;
    // Operands start with a dash in `help --version`, `kv add count -1` and
    // `signal -USR1`.
    if (command_.is(Command::kHelp)) return word == "--help" || word == "-h";
    if (command_.is(Command::kKv)) {
      return word[1] == '-' || (word == "-h" && parsed_.operands.empty());
    }
    return !command_.is(Command::kSignal) || !ParseSignal(word).ok();
  }

  absl::Status ReadVariables(const Environment& environment) {
    for (const Flag* flag : FlagsOf(command_)) {
      if (flag->origin != Flag::kTorchrun) continue;
      const std::string variable = VariableOf(*flag);
      const std::optional<std::string> value = Lookup(environment, variable);
      if (!value) continue;
      const Setting setting{variable, *value};
      int on = 1;
      if (flag->is_switch() && !absl::SimpleAtoi(*value, &on)) {
        return setting.Invalid("0 for off or 1 for on");
      }
      if (on != 0) flags_[flag->name] = setting;
    }
    return absl::OkStatus();
  }

  absl::Status ReadOperand() {
    const std::string word = Take("");
    if (command_.is(Command::kKv) && operation_ == nullptr) {
      ASSIGN_OR_RETURN(operation_, FindOperation(word));
      parsed_.operation = word;
      return absl::OkStatus();
    }
    parsed_.operands.push_back(word);
    // The words after the name of a program to run are that program's.
    flags_ended_ |= operation_ != nullptr
                        ? operation_->max_operands == kAnyCount &&
                              parsed_.operands.size() > 1
                        : command_.is(Command::kRun | Command::kExec |
                                      Command::kCheck | Command::kMaster);
    return absl::OkStatus();
  }

  // Reads --name, --name=VALUE, --name VALUE, -n VALUE or -n3.
  absl::Status ReadFlag() {
    const std::string& word = rest_[0];
    const bool joined = word[1] != '-' && absl::ascii_isdigit(word[2]);
    const size_t end = joined ? 2 : word.find('=');
    ASSIGN_OR_RETURN(const Flag* flag, FindFlag(command_, word.substr(0, end)));
    Take(flag->name);
    std::optional<std::string> value;
    if (end != std::string::npos) value = word.substr(joined ? end : end + 1);

    if (flag->is_switch()) {
      if (!value) return Store(*flag, "");
      return absl::InvalidArgumentError(
          Spelling(*flag) +
          " takes no value. Give the flag alone, or leave it out.");
    }
    if (!value && !rest_.empty() && !rest_[0].starts_with("--")) {
      value = Take(flag->name);
    }
    if (value && (!value->empty() || command_.is(Command::kLikeArgparse))) {
      return Store(*flag, *value);
    }
    return absl::InvalidArgumentError(
        absl::StrCat(Spelling(*flag), " needs a value: ", flag->value, "."));
  }

  // The last value of a repeated flag wins, except in a steering command, where
  // that could stop the wrong job.
  absl::Status Store(const Flag& flag, std::string value) {
    const std::string name = flag.name;
    if (name == "env") parsed_.variables.push_back(value);
    const auto earlier = flags_.find(name);
    // Its keys add up, so that a user's do not undo those of a unit or script.
    if (earlier != flags_.end() && name == "rdzv-conf")
      value = absl::StrCat(earlier->second.value, ",", value);
    if (earlier != flags_.end() && command_.is(Command::kSteering)) {
      if (name == "rank") {
        value = absl::StrCat(earlier->second.value, ",", value);
      } else if (earlier->second.value != value) {
        return absl::InvalidArgumentError(Spelling(flag) +
                                          " is given twice. Give it once.");
      }
    }
    flags_[name] = {Spelling(flag), std::move(value)};
    return absl::OkStatus();
  }

  const Command& command_;
  std::span<const std::string> rest_;
  ParsedCommand parsed_;
  Settings::Map flags_;
  const KvOperation* operation_ = nullptr;
  bool flags_ended_ = false;
};

absl::Status CheckKvOperation(const ParsedCommand& parsed) {
  if (parsed.operation.empty()) {
    return absl::InvalidArgumentError("no operation given.\n" +
                                      Help(*parsed.command));
  }
  ASSIGN_OR_RETURN(const KvOperation* operation,
                   FindOperation(parsed.operation));
  const std::vector<std::string> allowed =
      absl::StrSplit(absl::StrCat("timeout ", operation->flags), ' ');
  for (const auto& [name, setting] : parsed.flags.all()) {
    if (std::ranges::count(allowed, name) > 0) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("--%s does not apply to %s.", name, operation->name));
  }
  if (parsed.operands.size() < operation->min_operands ||
      parsed.operands.size() > operation->max_operands) {
    return absl::InvalidArgumentError(
        absl::StrFormat("usage: muster kv %s [flags] %s", operation->name,
                        operation->synopsis));
  }
  return absl::OkStatus();
}

absl::Status CheckOperands(const ParsedCommand& parsed) {
  const Command& command = *parsed.command;
  if (command.is(Command::kKv)) return CheckKvOperation(parsed);
  // torchrun takes no script with this flag.
  if (parsed.flags.Has("print-completion")) {
    return absl::InvalidArgumentError(
        "--print-completion is not supported. Use `muster completions bash`, "
        "or zsh.");
  }
  const bool too_few = parsed.operands.size() < command.min_operands;
  const bool too_many = parsed.operands.size() > command.max_operands;
  if (!too_few && !too_many) return absl::OkStatus();
  if (too_few && command.if_too_few != nullptr) {
    return absl::InvalidArgumentError(command.if_too_few);
  }
  if (too_many && command.if_too_many != nullptr) {
    return absl::InvalidArgumentError(absl::StrReplaceAll(
        command.if_too_many, {{"$0", parsed.operands[command.max_operands]}}));
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "usage: muster ", command.name, *command.operand == '\0' ? "" : " ",
      command.operand, ". ", Advice(command, std::nullopt)));
}

}  // namespace

std::vector<std::string> ParsedCommand::ArgumentsWithout(
    const std::vector<std::string>& names) const {
  std::vector<std::string> arguments;
  for (const Word& word : words) {
    if (std::ranges::count(names, word.flag) == 0)
      arguments.push_back(word.text);
  }
  return arguments;
}

absl::StatusOr<const Command*> FindCommand(const std::string& name) {
  if (name == "--help" || name == "-h") return &CommandOf(Command::kHelp);
  std::vector<std::string> names = {"--help"};
  for (const Command& command : Commands()) {
    if (name == command.name) return &command;
    names.emplace_back(command.name);
  }
  const bool suits_run = absl::StrContains(name, '.') ||
                         absl::StrContains(name, '/') || name.starts_with("--");
  const std::string meant =
      Suggest(name, names).value_or(suits_run ? "run " + name : "--help");
  return absl::InvalidArgumentError(absl::StrCat(
      "unknown command '", name, "'. Did you mean `muster ", meant, "`?"));
}

absl::StatusOr<const Flag*> FindFlag(const Command& command,
                                     const std::string& typed) {
  const std::string spelling = absl::StrReplaceAll(typed, {{"_", "-"}});
  const bool may_be_prefix =
      typed.starts_with("--") && command.is(Command::kLikeArgparse);
  std::vector<const Flag*> matches;
  for (const Flag* flag : FlagsOf(command)) {
    const std::string whole = Spelling(*flag);
    const bool is_letter =
        flag->letter != '\0' && typed == std::string{'-', flag->letter};
    if (whole == spelling || is_letter) return flag;
    if (may_be_prefix && whole.starts_with(spelling)) matches.push_back(flag);
  }
  // A prefix that works with torchrun means the same here.
  const auto is_ours = [](const Flag* f) { return f->origin == Flag::kMuster; };
  if (!std::ranges::all_of(matches, is_ours)) std::erase_if(matches, is_ours);
  if (matches.size() == 1) return matches[0];
  if (matches.empty()) return UnknownFlag(command, typed, spelling);
  return absl::InvalidArgumentError(
      absl::StrCat(typed, " is ambiguous. Write one of ",
                   absl::StrJoin(Spellings(matches), ", "), "."));
}

absl::StatusOr<ParsedCommand> SplitCommand(
    const Command& command, std::span<const std::string> arguments,
    const Environment& environment) {
  return Splitter(command, arguments).Split(environment);
}

absl::StatusOr<ParsedCommand> ParseCommand(
    const Command& command, std::span<const std::string> arguments,
    const Environment& environment) {
  ASSIGN_OR_RETURN(ParsedCommand parsed,
                   SplitCommand(command, arguments, environment));
  if (!parsed.flags.Has("help")) RETURN_IF_ERROR(CheckOperands(parsed));
  return parsed;
}

}  // namespace muster
