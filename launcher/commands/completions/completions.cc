#include "launcher/commands/completions/completions.h"

#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "launcher/base/wording.h"
#include "launcher/commands/steering/search.h"
#include "launcher/config/command_line.h"
#include "launcher/observe/status/job_status.h"

namespace muster::remote_control {
namespace {

constexpr absl::Duration kTimeToAsk = absl::Seconds(1);
constexpr int kLastNamedSignal = 31;

struct Offer {
  std::string kind = "words";
  std::map<std::string, std::string> words;  // with their descriptions
};

// Completion runs at every press of the tab key, so it makes no network call:
// it asks only this user's jobs on this machine.
Offer OwnJobs(const Settings& flags, const std::string& what) {
  Offer offer;
  if (flags.Has("endpoint")) return offer;
  // gRPC's threads use the loop for as long as the process lives.
  static Loop& loop = *new Loop;
  const auto found =
      FindJobs(loop, {.id = what == "NODE..." ? flags.Text("job", "") : "",
                      .timeout = kTimeToAsk});
  if (!found.ok()) return offer;
  for (const auto& job : found->jobs) {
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
Offer Values(const Settings& flags, const std::string& what) {
  Offer offer;
  if (what == "FILE") {
    offer.kind = "files";
  } else if (what == "DIR") {
    offer.kind = "folders";
  } else if (what == "ID" || what == "PID" || what == "NODE...") {
    return OwnJobs(flags, what);
  } else if (what == "SIGNAL") {
    for (int number = 1; number <= kLastNamedSignal; ++number) {
      const std::string name = SignalName(number);
      if (name.starts_with("SIG")) offer.words[name.substr(3)] = "";
    }
  } else if (what == "OPERATION") {
    for (const KvOperation& operation : KvOperations()) {
      offer.words[operation.name] = operation.help;
    }
  } else if (what == "COMMAND") {
    for (const Command& command : Commands()) {
      offer.words[command.name] = command.summary;
    }
  } else if (!what.empty() && absl::ascii_islower(what[0])) {
    for (const absl::string_view word : absl::StrSplit(what, '|')) {
      offer.words[std::string(word)] = "";
    }
  }
  return offer;
}

// Cuts `last` down to the part that the offer is for.
Offer OfferFor(const Command& command, std::span<const std::string> before,
               std::string& last) {
  // The flag whose value is being typed, if any.
  const Flag* flag = nullptr;
  if (!before.empty() && before.back().starts_with('-')) {
    flag = FindFlag(command, before.back()).value_or(nullptr);
    if (flag != nullptr && flag->is_switch()) flag = nullptr;
    if (flag != nullptr) before = before.first(before.size() - 1);
  }
  const ParsedCommand parsed =
      SplitCommand(command, before, {}).value_or(ParsedCommand());
  const bool has_operand =
      !parsed.operands.empty() || !parsed.operation.empty();
  // The words after a script are the script's own.
  if (has_operand && command.is(Command::kRun | Command::kExec))
    return {.kind = "files"};
  if (const size_t equals = last.find('='); flag == nullptr &&
                                            last.starts_with("--") &&
                                            equals != std::string::npos) {
    flag = FindFlag(command, last.substr(0, equals)).value_or(nullptr);
    last.erase(0, equals + 1);
    if (flag == nullptr) return {};
  }
  if (flag != nullptr) return Values(parsed.flags, flag->value);
  const bool takes_operand =
      *command.operand != '\0' && (!has_operand || command.max_operands > 1);
  if (takes_operand && !last.starts_with('-')) {
    return Values(parsed.flags, command.operand);
  }
  Offer offer;
  for (const Flag* each : FlagsOf(command)) {
    offer.words[absl::StrCat("--", each->name)] = each->help;
  }
  return offer;
}

}  // namespace

std::string Complete(std::span<const std::string> words) {
  if (words.empty()) return "words\n";
  std::string last = words.back();
  Offer offer;
  if (words.size() == 1) {
    offer = Values({}, "COMMAND");
  } else if (const auto command = FindCommand(words[0]); command.ok()) {
    offer = OfferFor(**command, words.subspan(1, words.size() - 2), last);
  }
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
