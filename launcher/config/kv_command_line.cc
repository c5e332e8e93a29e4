#include "launcher/config/kv_command_line.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "launcher/config/command_line.h"

namespace muster {
namespace {

constexpr size_t kCommand = SIZE_MAX;

struct Operation {
  const char* name;
  const char* operands;
  size_t min_operands;
  size_t max_operands;
  const char* flags;  // beside --timeout
  const char* help;
};

constexpr Operation kOperations[] = {
    {"set", "NAME [VALUE]", 1, 2, "category job",
     "store VALUE, or else standard input"},
    {"create", "NAME [VALUE]", 1, 2, "category job",
     "the same, unless the key exists"},
    {"cas", "NAME OLD [VALUE]", 2, 3, "category job",
     "the same, if the key's value is OLD"},
    {"get", "NAME", 1, 1, "category wait",
     "print the value, and add no newline"},
    {"add", "NAME [AMOUNT]", 1, 2, "category job",
     "add AMOUNT, or 1, and print the sum"},
    {"delete", "NAME", 1, 1, "category prefix", "delete the key, if it exists"},
    {"list", "[PREFIX]", 0, 1, "category",
     "print the names that start with PREFIX"},
    {"barrier", "NAME", 1, 1, "ranks", "wait until all ranks have come"},
    {"once", "NAME COMMAND...", 2, kCommand, "job",
     "have one caller run COMMAND, while the rest wait"},
    {"lock", "NAME COMMAND...", 2, kCommand, "",
     "run COMMAND, one caller at a time"},
};

struct KvFlag {
  const char* name;
  const char* value;  // empty for a switch
  const char* help;
};

constexpr KvFlag kFlags[] = {
    {"timeout", "TIME", "as 30 or 5m; default $MUSTER_TIMEOUT, or 10m"},
    {"job", "", "keep the key, or the success of once, over restarts"},
    {"category", "NAME", "use this category of the registry"},
    {"wait", "", "get: wait for the key"},
    {"prefix", "", "delete: all keys that start with NAME"},
    {"ranks", "N", "barrier: wait for only this many ranks"},
    {"help", "", "show this text"},
};

constexpr char kIntroduction[] =
    R"(Usage: muster kv OPERATION [flags] [operands]

Uses the job's store, from a worker of `muster run` or a process that it
started.

Operations:
)";

constexpr char kEnding[] = R"(
Put -- before an operand that starts with two dashes.

Exit status:
  0    done                           69   not in a job, or a rank has ended
  1    get, create or cas said no     73   the store has no room
  2    bad usage                      74   input or output failed
  124  timed out
once and lock exit with the status of COMMAND. If once's fails, the next caller
runs its own.

Examples:
  muster kv once download ./fetch-data.sh
  if [ "$RANK" = 0 ]; then muster kv set seed $RANDOM; fi
  seed=$(muster kv get --wait seed)
)";

template <typename Item, size_t kCount>
absl::StatusOr<const Item*> Choose(const Item (&items)[kCount],
                                   const char* kind, const std::string& dashes,
                                   const std::string& name) {
  std::vector<std::string> names;
  for (const Item& item : items) {
    if (name == item.name) return &item;
    names.emplace_back(item.name);
  }
  const std::optional<std::string> meant = Suggest(name, names);
  return absl::InvalidArgumentError(
      absl::StrFormat("unknown %s '%s%s'. %s", kind, dashes, name,
                      meant ? absl::StrCat("Did you mean ", dashes, *meant, "?")
                            : "See `muster kv --help`."));
}

using Words = std::vector<std::string>::const_iterator;

// Takes the flag's value too.
absl::Status ReadFlag(Words& next, Words end, Settings& flags) {
  const std::string& word = *next++;
  const size_t equals = word.find('=');
  ASSIGN_OR_RETURN(
      const KvFlag* flag,
      Choose(kFlags, "flag", "--", word.substr(0, equals).substr(2)));
  Setting setting{.source = absl::StrCat("--", flag->name)};
  const bool is_switch = *flag->value == '\0';
  if (equals != std::string::npos) {
    if (is_switch)
      return absl::InvalidArgumentError(setting.source + " takes no value.");
    setting.value = word.substr(equals + 1);
  } else if (!is_switch && next != end) {
    setting.value = *next++;
  }
  if (!is_switch && setting.value.empty()) {
    return absl::InvalidArgumentError(setting.source + " needs a value.");
  }
  flags.Set(flag->name, std::move(setting));
  return absl::OkStatus();
}

absl::Status Check(const Operation& operation, const KvCommandLine& line) {
  const std::vector<std::string> allowed =
      absl::StrSplit(absl::StrCat("timeout ", operation.flags), ' ');
  for (const KvFlag& flag : kFlags) {
    if (line.flags.Has(flag.name) &&
        std::ranges::count(allowed, flag.name) == 0) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "--%s does not apply to %s.", flag.name, operation.name));
    }
  }
  if (line.operands.size() < operation.min_operands ||
      line.operands.size() > operation.max_operands) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "usage: muster kv %s [flags] %s", operation.name, operation.operands));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<KvCommandLine> ParseKvCommandLine(
    const std::vector<std::string>& arguments) {
  KvCommandLine line;
  const Operation* operation = nullptr;
  bool flags_ended = false;
  for (auto next = arguments.begin(); next != arguments.end();) {
    if (!flags_ended && *next == "--") {
      flags_ended = true;
      ++next;
    } else if (!flags_ended && next->starts_with("--")) {
      RETURN_IF_ERROR(ReadFlag(next, arguments.end(), line.flags));
    } else if (!flags_ended && *next == "-h" && line.operands.empty()) {
      line.flags.Set("help", {*next++});
    } else if (operation == nullptr) {
      line.operation = *next++;
      ASSIGN_OR_RETURN(operation,
                       Choose(kOperations, "operation", "", line.operation));
    } else {
      line.operands.push_back(*next++);
      flags_ended = flags_ended || (operation->max_operands == kCommand &&
                                    line.operands.size() > 1);
    }
  }
  if (line.flags.Has("help")) return line;
  if (operation == nullptr) {
    return absl::InvalidArgumentError("no operation given.\n" + KvHelp());
  }
  RETURN_IF_ERROR(Check(*operation, line));
  return line;
}

std::string KvHelp() {
  std::string text = kIntroduction;
  const auto add_row = [&](const std::string& left, const char* right) {
    absl::StrAppendFormat(&text, "  %-22s %s\n", left, right);
  };
  for (const Operation& operation : kOperations) {
    add_row(absl::StrCat(operation.name, " ", operation.operands),
            operation.help);
  }
  text += "\nFlags:\n";
  for (const KvFlag& flag : kFlags) {
    add_row(absl::StrCat("--", flag.name, " ", flag.value), flag.help);
  }
  return text + kEnding;
}

}  // namespace muster
