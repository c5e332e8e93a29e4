#include "launcher/commands/steering/completions.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "launcher/base/wording.h"
#include "launcher/commands/steering/connection.h"
#include "launcher/commands/steering/search.h"
#include "launcher/config/flags.h"
#include "launcher/config/help.h"
#include "launcher/config/kv_command_line.h"
#include "launcher/config/usage.h"
#include "launcher/observe/status/job_status.h"

namespace muster::remote_control {
namespace {

constexpr absl::Duration kTimeToAsk = absl::Seconds(1);
constexpr int kLastNamedSignal = 31;

struct Offer {
  std::string kind = "words";
  std::map<std::string, std::string> words;  // with their descriptions
};

struct Option {
  std::string spelling;
  std::string value;  // empty for a switch
  std::string help;
  char letter = '\0';
};

struct Grammar {
  std::vector<Option> options;
  std::string operands;  // as in a line of usage
  // What follows the first operand is another program's.
  bool ends_with_command = false;
};

Option OptionOf(const Flag& flag) {
  return {"--" + std::string(flag.name), std::string(flag.value),
          std::string(flag.help), flag.letter};
}

// The rows "  word [VALUE]  description" of a help text.
std::vector<Option> RowsOf(const std::string& help) {
  std::vector<Option> rows;
  for (const absl::string_view line : absl::StrSplit(help, '\n')) {
    if (line == "Exit status:") break;
    if (line.size() < 3 || line.find_first_not_of(' ') != 2) continue;
    const absl::string_view left = line.substr(2, line.find("  ", 2) - 2);
    const std::pair<std::string, std::string> words = absl::StrSplit(left, ' ');
    rows.push_back({words.first, words.second,
                    std::string(absl::StripAsciiWhitespace(
                        line.substr(2 + left.size())))});
  }
  return rows;
}

Grammar GrammarOf(const std::string& command) {
  Grammar grammar;
  const std::map<std::string, Subcommand> launchers = {
      {"run", Subcommand::kRun},
      {"check", Subcommand::kCheck},
      {"pipeline", Subcommand::kPipeline},
      {"master", Subcommand::kMaster}};
  if (const Usage* usage = FindUsage(command)) {
    for (const Flag& flag : usage->flags) {
      grammar.options.push_back(OptionOf(flag));
    }
    grammar.operands = usage->operands;
  } else if (launchers.contains(command)) {
    for (const FlagGroup& group : FlagGroups()) {
      for (const Flag& flag : group.flags) {
        if (AppliesTo(flag, launchers.at(command))) {
          grammar.options.push_back(OptionOf(flag));
        }
      }
    }
    grammar.ends_with_command = command == "run";
    if (command == "run" || command == "pipeline") grammar.operands = "FILE";
  } else if (command == "kv") {
    grammar = {.options = RowsOf(KvHelp()), .operands = "OPERATION"};
  } else if (command == "token") {
    grammar = {.options = {{"--help", "", "show this text"}},
               .operands = "FILE"};
  }
  return grammar;
}

const Option* FindOption(const Grammar& grammar, const std::string& word) {
  const std::string spelling = absl::StrReplaceAll(word, {{"_", "-"}});
  const auto found =
      std::ranges::find_if(grammar.options, [&](const Option& o) {
        return spelling == o.spelling || spelling == std::string{'-', o.letter};
      });
  return found == grammar.options.end() || !word.starts_with('-') ? nullptr
                                                                  : &*found;
}

// A key must not start traffic, so this stays on the machine.
Offer OwnJobs(Loop& loop, const Settings& flags, const std::string& what) {
  Offer offer;
  if (flags.Has("--endpoint")) return offer;
  const auto found =
      FindJobs(loop, {.id = what == "NODE..." ? flags.Text("--job", "") : "",
                      .timeout = kTimeToAsk});
  if (!found.ok()) return offer;
  for (const FoundJob& job : found->jobs) {
    if (job.id.empty()) continue;
    if (what == "ID") offer.words[ShortJobId(job.id)] = job.command;
    for (const int pid : job.pids) {
      if (what == "PID") offer.words[absl::StrCat(pid)] = job.command;
    }
    if (what != "NODE..." || !job.view.ok()) continue;
    for (const proto::JobView::Node& node : job.view->nodes()) {
      offer.words[node.host()] = NameOf(node.place());
    }
  }
  return offer;
}

// `what` is the word that stands for the value in the help.
Offer Values(Loop& loop, const Settings& flags, const std::string& what) {
  Offer offer;
  if (what == "FILE") {
    offer.kind = "files";
  } else if (what == "DIR") {
    offer.kind = "folders";
  } else if (what == "ID" || what == "PID" || what == "NODE...") {
    return OwnJobs(loop, flags, what);
  } else if (what == "SIGNAL") {
    for (int number = 1; number <= kLastNamedSignal; ++number) {
      const std::string name = SignalName(number);
      if (name.starts_with("SIG")) offer.words[name.substr(3)] = "";
    }
  } else if (what == "OPERATION") {
    for (const Option& row : RowsOf(KvHelp())) {
      if (!row.spelling.starts_with('-')) offer.words[row.spelling] = row.help;
    }
  } else if (!what.empty() && absl::ascii_islower(what[0])) {
    for (const absl::string_view word : absl::StrSplit(what, '|')) {
      offer.words[std::string(word)] = "";
    }
  }
  return offer;
}

// Cuts `last` down to the part that the offer is for.
Offer OfferFor(Loop& loop, const std::vector<std::string>& before,
               std::string& last) {
  Offer offer;
  if (before.empty()) {
    for (const Option& row : RowsOf(Overview())) {
      offer.words[row.spelling] = row.help;
    }
    return offer;
  }
  const Grammar grammar = GrammarOf(before[0]);
  Settings flags;
  const Option* pending = nullptr;
  size_t operands = 0;
  for (size_t i = 1; i < before.size(); ++i) {
    const std::pair<std::string, std::string> word =
        absl::StrSplit(before[i], absl::MaxSplits('=', 1));
    const Option* option = FindOption(grammar, word.first);
    if (pending != nullptr) {
      flags.Set(std::exchange(pending, nullptr)->spelling,
                {.value = before[i]});
    } else if (option != nullptr) {
      flags.Set(option->spelling, {.value = word.second});
      if (!option->value.empty() && word.first == before[i]) pending = option;
    } else if (!before[i].starts_with('-')) {
      if (grammar.ends_with_command) return {.kind = "files"};
      ++operands;
    }
  }
  if (const size_t equals = last.find('='); pending == nullptr &&
                                            last.starts_with("--") &&
                                            equals != std::string::npos) {
    pending = FindOption(grammar, last.substr(0, equals));
    last.erase(0, equals + 1);
    if (pending == nullptr) return offer;
  }
  if (pending != nullptr) return Values(loop, flags, pending->value);
  const bool takes_operand =
      !grammar.operands.empty() &&
      (operands == 0 || grammar.operands.ends_with("..."));
  if (takes_operand && !last.starts_with('-')) {
    return Values(loop, flags, grammar.operands);
  }
  for (const Option& option : grammar.options) {
    if (option.spelling.starts_with('-')) {
      offer.words[option.spelling] = option.help;
    }
  }
  return offer;
}

}  // namespace

std::string Complete(Loop& loop, const std::vector<std::string>& words) {
  if (words.empty()) return "words\n";
  std::string last = words.back();
  const Offer offer = OfferFor(loop, {words.begin(), words.end() - 1}, last);
  std::string answer = offer.kind + "\n";
  for (const auto& [word, help] : offer.words) {
    if (word.starts_with(last) &&
        word.find_first_of("\t\n") == std::string::npos) {
      absl::StrAppend(&answer, word, "\t", Clip(help, 200), "\n");
    }
  }
  return answer;
}

}  // namespace muster::remote_control
