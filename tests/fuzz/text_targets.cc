// What comes from a user, or from a worker's files.
#include <algorithm>
#include <cstdint>
#include <functional>
#include <set>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/host_list.h"
#include "launcher/base/wording.h"
#include "launcher/commands/pipeline/definition.h"
#include "launcher/commands/pipeline/inputs.h"
#include "launcher/commands/pipeline/json_text.h"
#include "launcher/commands/pipeline/plan.h"
#include "launcher/commands/pipeline/record.h"
#include "launcher/config/command_line.h"
#include "launcher/config/command_table.h"
#include "launcher/config/launch_plan.h"
#include "launcher/core/agent/tail.h"
#include "launcher/observe/json_files.h"
#include "launcher/schedulers/hydra_hosts.h"
#include "launcher/schedulers/ssh/host_file.h"
#include "tests/fuzz/targets.h"

namespace muster::fuzz {
namespace {

using Words = std::vector<std::string>;

template <typename T>
bool Accepted(const absl::StatusOr<T>& result) {
  Require(result.ok() || !result.status().message().empty(),
          "a refusal has a reason");
  return result.ok();
}

// True for one in `cost` inputs, and always the same ones. So inputs of any
// cost are tried, but the costly ones do not take all the time.
bool Affordable(const std::string& input, uint64_t cost) {
  return cost <= 1 || std::hash<std::string>()(input) % cost == 0;
}

// About how many names reading the text makes. What is beyond the parser's
// limit costs nothing more, since it is refused.
uint64_t CountNames(absl::string_view text) {
  constexpr uint64_t kLimit = 1 << 20;
  uint64_t total = 0;
  uint64_t in_entry = 1;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == ',' || text[at] == '\n') in_entry = 1;
    if (text[at] != '[') continue;
    const size_t end = text.find(']', at);
    if (end == text.npos) break;
    uint64_t numbers = 0;
    for (const absl::string_view run :
         absl::StrSplit(text.substr(at + 1, end - at - 1), ',')) {
      const NumberRange range = ParseRange(run).value_or(NumberRange());
      if (range.last - range.first < kLimit)
        numbers += range.last - range.first + 1;
    }
    in_entry = in_entry * numbers > kLimit ? 0 : in_entry * numbers;
    total += std::max(in_entry, numbers);
    at = end;
  }
  return total;
}

bool Hosts(const std::string& input) {
  if (!Affordable(input, CountNames(input) / 32)) return false;
  const absl::StatusOr<std::vector<RemoteHost>> hosts = ParseHosts(input, "f");
  if (!Accepted(hosts)) return false;
  Words names;
  for (const RemoteHost& host : *hosts) {
    Require(!host.login.empty() && host.login[0] != '-' &&
                host.slots.value_or(1) > 0,
            "a host can be given to ssh");
    names.push_back(host.login);
  }
  const Words again = ExpandHosts(FoldHosts(names)).value_or(Words());
  Require(std::set(again.begin(), again.end()) ==
              std::set(names.begin(), names.end()),
          "folding keeps the hosts");
  return true;
}

bool RankMaps(const std::string& input) {
  constexpr int kRanks = 100;
  const int hosts = HostsInMapping(input, kRanks);
  Require(hosts <= kRanks, "each host has a rank");
  Require(HostsInMapping(input, kRanks / 2) <= hosts,
          "fewer ranks are on no more hosts");
  return hosts > 0;
}

bool StartsAFlag(const std::string& typed) {
  if (!typed.starts_with("--")) return false;
  const std::string name = absl::StrReplaceAll(typed.substr(2), {{"_", "-"}});
  return std::ranges::any_of(FlagGroups(), [&](const FlagGroup& group) {
    return std::ranges::any_of(group.flags, [&](const Flag& flag) {
      return std::string_view(flag.name).starts_with(name);
    });
  });
}

// Most mutants have an unknown flag, and the search for the one that was meant
// takes time for each of its letters. So most such names are cut short.
void ShortenUnknownFlags(const std::string& input, Words& words) {
  constexpr size_t kKept = 2;
  for (std::string& word : words) {
    const std::string typed = word.substr(0, word.find('='));
    if (typed.size() > kKept + 1 && typed[0] == '-' && !StartsAFlag(typed) &&
        !Affordable(input, 2 * typed.size())) {
      word =
          absl::StrCat(word.substr(0, kKept), "?", word.substr(typed.size()));
    }
  }
}

absl::StatusOr<ParsedCommand> Parse(Command::Id command, const Words& words,
                                    const Environment& variables = {}) {
  return ParseCommand(CommandOf(command), words, variables);
}

// A word on each line.
bool Flags(const std::string& input) {
  Words words = absl::StrSplit(input, '\n');
  if (Affordable(input, input.size() / 32)) {
    Accepted(Parse(Command::kKv, words));
  }
  ShortenUnknownFlags(input, words);
  const Environment variables = {{"PET_NNODES", words.front()},
                                 {"PET_STANDALONE", words.back()}};
  Accepted(Parse(Command::kCheck, {}, variables));
  for (const Command::Id command :
       {Command::kMaster, Command::kPipeline, Command::kSignal}) {
    Accepted(Parse(command, words));
  }
  const auto line = Parse(Command::kRun, words);
  if (!Accepted(line)) return false;
  Require(line->ArgumentsWithout({}) == words, "the user's words are kept");
  Accepted(ReadLaunchPlan(*line, "muster"));
  Require(line->operands.size() <= words.size() &&
              std::equal(line->operands.rbegin(), line->operands.rend(),
                         words.rbegin()),
          "the script and its arguments are left as they are");
  for (const auto& [name, setting] : line->flags.all()) {
    const int number = setting.Int(1, 9).value_or(1);
    const absl::Duration time = setting.Time().value_or(kForEver);
    Require(number >= 1 && number <= 9 && time >= absl::ZeroDuration() &&
                time <= kForEver,
            "a value keeps its bounds");
  }
  return true;
}

bool ErrorFiles(const std::string& input) {
  Tail tail;
  tail.Append(input.substr(0, input.size() / 2), absl::UnixEpoch());
  tail.Append(input.substr(input.size() / 2), absl::UnixEpoch());
  for (const std::string& text :
       {tail.Traceback(), tail.LastLines(), ShortenTraceback(input)}) {
    Require(Printable(text) == text, "last words are printable");
  }
  BlamesPeer(input);
  const std::optional<ErrorFile> file = ParseErrorFile(input);
  if (!file) return false;
  proto::Failure failure;
  failure.set_error_file(file->json);
  failure.set_traceback(ShortenTraceback(file->traceback));
  Require(ParseErrorFile(ErrorFileFor(failure)).has_value(),
          "an error file is passed on as one");
  return true;
}

// A path, a text with placeholders, and a result; a line each.
bool InputPaths(const std::string& input) {
  Words lines = absl::StrSplit(input, absl::MaxSplits('\n', 2));
  lines.resize(3);
  Accepted(pipeline::ParseRecord(lines[2]));
  const auto path = pipeline::ParseInputPath(lines[0]);
  const auto result = pipeline::CompactJson(lines[2], 8);
  if (!Accepted(path) || !Accepted(result)) return false;
  const auto value = pipeline::FindInput(*path, *result);
  if (!Accepted(value)) return false;
  Require(pipeline::CompactJson(*value, 8).value_or("") == *value,
          "a part of a result is JSON");
  const pipeline::InputValues values = {{"x", *value}};
  Require(pipeline::JsonField(pipeline::InputsJson(values), "x") == *value,
          "an input arrives as it is");
  return Accepted(pipeline::FillArgument(lines[1], values)) &&
         Accepted(pipeline::FillVariable(lines[1], values));
}

bool Pipelines(const std::string& input) {
  const auto steps = pipeline::ParsePipeline(input, "f");
  if (!Accepted(steps)) return false;
  std::set<std::string> done;
  for (const pipeline::Step& step : *steps) {
    for (const auto& [name, line] : Needs(step)) {
      Require(done.contains(name), "a step follows those that it needs");
    }
    Require(done.insert(step.name).second && !step.run.empty(),
            "a step runs something, once");
  }
  return !PlanText(*steps, {}, {}).empty();
}

}  // namespace

std::vector<Target> TextTargets() {
  return {
      {"hosts",
       Hosts,
       {"a,gpu[01-03,7]:2\r\nme@b slots=8 # ours\n", "r[1-2]n[8-11]-ib",
        "fd00::1 cpu = 4"}},
      {"rank_maps",
       RankMaps,
       {"(vector,(0,1,2),(1,3,1))", "(vector,[(0,2,4),2]x3,0)"}},
      {"flags",
       Flags,
       {"--nnodes=1:4\n--nproc_per\n8\n-m\ntrain\n--lr\n1",
        "--hang-timeout\n5m\n--env=A=b\n-t3\n--\n-x", "set\nkey\n-1"}},
      {"error_files",
       ErrorFiles,
       {R"({"message": {"message": "a", "extraInfo": {"py_callstack": "b"}}})",
        R"({"message": "Traceback (most recent call last):\n  a\nError: é"})"}},
      {"input_paths",
       InputPaths,
       {"s.best.-1.lr\n--lr=${x} $$ $local_rank\n"
        R"({"best": [1, {"lr": 0.10, "é\n": [null, "\u00e9"]}]})"}},
      {"pipelines",
       Pipelines,
       {"x-a: &a {run: [-m, x], env: {A: b}}\nsteps:\n  s: {<<: *a}\n"
        "  t:\n    run: [t.py, \"${lr}\"] # it\n    inputs: {lr: s.best.0}\n"
        "    depends: s\n    nproc_per_node: 4\n    framework: jax\n"}},
  };
}

}  // namespace muster::fuzz
