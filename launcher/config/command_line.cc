#include "launcher/config/command_line.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/status_macros.h"

namespace muster {
namespace {

std::vector<const Flag*> FlagsOf(Subcommand subcommand) {
  std::vector<const Flag*> flags;
  for (const FlagGroup& group : FlagGroups()) {
    for (const Flag& flag : group.flags) {
      if (AppliesTo(flag, subcommand)) flags.push_back(&flag);
    }
  }
  return flags;
}

std::string Spelling(const Flag& flag) { return "--" + std::string(flag.name); }

std::vector<std::string> Spellings(const std::vector<const Flag*>& flags) {
  std::vector<std::string> names;
  names.reserve(flags.size());
  for (const Flag* flag : flags) names.push_back(Spelling(*flag));
  return names;
}

// Swapping two neighbours is one edit.
size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector edits(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& best = edits[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      best = std::min({edits[i - 1][j] + 1, edits[i][j - 1] + 1,
                       edits[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        best = std::min(best, edits[i - 2][j - 2] + 1);
      }
    }
  }
  return edits.back().back();
}

absl::Status UnknownFlag(const std::string& typed, const std::string& spelling,
                         const std::vector<const Flag*>& flags) {
  const std::optional<std::string> meant = Suggest(spelling, Spellings(flags));
  return absl::InvalidArgumentError(absl::StrCat(
      "unknown flag ", typed, ". ",
      meant ? absl::StrCat("Did you mean ", *meant, "?")
            : "A script's own flags go after its name; --help lists ours."));
}

absl::StatusOr<const Flag*> FindLongFlag(
    const std::string& typed, const std::vector<const Flag*>& flags) {
  const std::string spelling = absl::StrReplaceAll(typed, {{"_", "-"}});
  std::vector<const Flag*> matches;
  for (const Flag* flag : flags) {
    if (Spelling(*flag) == spelling) return flag;
    if (Spelling(*flag).starts_with(spelling)) matches.push_back(flag);
  }
  // A prefix that works with torchrun means the same here.
  const auto is_ours = [](const Flag* f) { return f->origin == Flag::kMuster; };
  if (!std::ranges::all_of(matches, is_ours)) std::erase_if(matches, is_ours);
  if (matches.size() == 1) return matches[0];
  if (matches.empty()) return UnknownFlag(typed, spelling, flags);
  return absl::InvalidArgumentError(
      absl::StrCat(typed, " is ambiguous. Write one of ",
                   absl::StrJoin(Spellings(matches), ", "), "."));
}

struct Match {
  const Flag* flag = nullptr;
  std::optional<std::string> value;
};

absl::StatusOr<Match> MatchFlag(const std::string& word,
                                const std::vector<const Flag*>& flags) {
  const size_t equals = word.find('=');
  Match match;
  if (equals != std::string::npos) match.value = word.substr(equals + 1);
  const std::string typed = word.substr(0, equals);
  if (word.starts_with("--")) {
    ASSIGN_OR_RETURN(match.flag, FindLongFlag(typed, flags));
    return match;
  }
  const auto flag = std::ranges::find(flags, word[1], &Flag::letter);
  const bool joined = typed.size() > 2;
  if (flag == flags.end() || (joined && !absl::ascii_isdigit(word[2]))) {
    return UnknownFlag(typed, "-" + typed, flags);
  }
  if (joined) match.value = word.substr(2);
  match.flag = *flag;
  return match;
}

absl::StatusOr<Settings> ReadVariables(const std::vector<const Flag*>& flags,
                                       const Environment& environment) {
  Settings settings;
  for (const Flag* flag : flags) {
    const std::string name(flag->name);
    const std::string variable = absl::StrCat(
        "PET_", absl::AsciiStrToUpper(absl::StrReplaceAll(name, {{"-", "_"}})));
    const std::optional<std::string> value = Lookup(environment, variable);
    if (flag->origin != Flag::kTorchrun || !value) continue;
    const Setting setting{variable, *value};
    int on = 1;
    if (flag->is_switch() && !absl::SimpleAtoi(*value, &on)) {
      return setting.Invalid("0 for off or 1 for on");
    }
    if (on != 0) settings.Set(name, setting);
  }
  return settings;
}

}  // namespace

absl::StatusOr<CommandLine> ParseCommandLine(
    Subcommand subcommand, const std::vector<std::string>& arguments,
    const Environment& environment) {
  const std::vector<const Flag*> flags = FlagsOf(subcommand);
  CommandLine line;
  ASSIGN_OR_RETURN(line.flags, ReadVariables(flags, environment));

  auto next = arguments.begin();
  while (next != arguments.end()) {
    const bool is_flag = next->size() > 1 && next->front() == '-';
    // A pipeline's file has no arguments, so flags may follow it.
    if (!is_flag && subcommand != Subcommand::kPipeline) break;
    const std::string& word = *next++;
    if (!is_flag) {
      line.command.push_back(word);
      continue;
    }
    if (word == "--") break;
    ASSIGN_OR_RETURN(Match match, MatchFlag(word, flags));
    const Flag& flag = *match.flag;
    if (flag.is_switch() && match.value) {
      return absl::InvalidArgumentError(absl::StrCat(
          Spelling(flag), " takes no value. Give it or leave it."));
    }
    if (!flag.is_switch() && !match.value) {
      if (next == arguments.end() || next->starts_with("--")) {
        return absl::InvalidArgumentError(absl::StrCat(
            Spelling(flag), " needs a value: ", std::string(flag.value), "."));
      }
      match.value = *next++;
    }
    if (flag.name == "env") line.variables.push_back(match.value.value_or(""));
    line.flags.Set(std::string(flag.name),
                   {Spelling(flag), match.value.value_or("")});
  }
  line.command.insert(line.command.end(), next, arguments.end());
  return line;
}

std::optional<std::string> Suggest(const std::string& word,
                                   const std::vector<std::string>& candidates) {
  std::optional<std::string> best;
  size_t best_distance = std::max<size_t>(word.size() / 3, 1) + 1;
  for (const std::string& candidate : candidates) {
    if (word.size() >= candidate.size() + best_distance) continue;
    // A slip in an abbreviation counts for a little more.
    const size_t distance =
        std::min(EditDistance(word, candidate),
                 EditDistance(word, candidate.substr(0, word.size())) + 1);
    if (distance < best_distance) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

}  // namespace muster
