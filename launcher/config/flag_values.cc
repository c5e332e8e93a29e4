#include "launcher/config/flag_values.h"

#include <algorithm>
#include <csignal>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/bootstrap.h"
#include "common/host_list.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

constexpr int kMaxWorkersPerNode = 16384;

bool IsModuleName(absl::string_view name) {
  const std::vector<absl::string_view> parts = absl::StrSplit(name, '.');
  return std::ranges::all_of(parts, [](absl::string_view part) {
    return !part.empty() && !absl::ascii_isdigit(part[0]) &&
           std::ranges::all_of(part, [](unsigned char c) {
             return absl::ascii_isalnum(c) || c == '_' || c >= 0x80;
           });
  });
}

}  // namespace

absl::StatusOr<WorkerCount> ParseWorkerCount(const Setting& setting) {
  if (setting.value == "gpu") return WorkerCount{.kind = WorkerCount::kPerGpu};
  if (setting.value == "cpu") return WorkerCount{.kind = WorkerCount::kPerCpu};
  if (setting.value == "auto") return WorkerCount{.kind = WorkerCount::kAuto};
  const absl::StatusOr<int> number = setting.Int(1, kMaxWorkersPerNode);
  if (number.ok()) return WorkerCount{*number};
  return setting.Invalid(absl::StrFormat(
      "gpu, cpu, auto, or a number from 1 to %d. muster counts only the GPUs "
      "of NVIDIA and AMD; for other devices, give their number",
      kMaxWorkersPerNode));
}

absl::StatusOr<NodeCount> ParseNodeCount(const Setting& setting) {
  const std::optional<NumberRange> size = ParseRange(setting.value, ':');
  if (!size || size->first < 1 || size->last > kMaxWorldSize) {
    return setting.Invalid("N or MIN:MAX, with 1 <= MIN <= MAX");
  }
  return NodeCount{static_cast<int>(size->first), static_cast<int>(size->last),
                   absl::StrContains(setting.value, ':')};
}

absl::StatusOr<Backend> ParseBackend(const Setting& setting) {
  if (setting.value == "static") return Backend::kStatic;
  if (setting.value == "c10d") return Backend::kC10d;
  return setting.Invalid(
      "static or c10d. muster needs no etcd and loads no plug-in: use "
      "c10d, with --rdzv-endpoint naming one of the job's nodes");
}

absl::StatusOr<Settings> ParseKeyValues(const Setting& setting) {
  Settings::Map settings;
  for (const absl::string_view entry :
       absl::StrSplit(setting.value, ',', absl::SkipWhitespace())) {
    std::pair<std::string, std::string> pair =
        absl::StrSplit(entry, absl::MaxSplits('=', 1));
    auto& [key, value] = pair;
    absl::StripAsciiWhitespace(&key);
    absl::StripAsciiWhitespace(&value);
    if (key.empty() || value.empty()) {
      return setting.Invalid("a list of the form key=value,key=value");
    }
    settings[key] = {absl::StrCat(key, " in ", setting.source), value};
  }
  return Settings(std::move(settings));
}

absl::StatusOr<std::vector<std::string>> ParseModules(const Setting& setting) {
  std::vector<std::string> modules;
  for (absl::string_view name : absl::StrSplit(setting.value, ',')) {
    name = absl::StripAsciiWhitespace(name);
    if (!IsModuleName(name) || absl::EndsWith(name, ".py")) {
      return setting.Invalid(
          "names of modules as `import` takes them, as in torch,transformers");
    }
    modules.emplace_back(name);
  }
  return modules;
}

absl::StatusOr<std::vector<int>> ParseExitStatuses(const Setting& setting) {
  std::vector<int> statuses;
  for (const absl::string_view entry : absl::StrSplit(setting.value, ',')) {
    const std::optional<NumberRange> range = ParseRange(entry);
    if (!range || range->first < 1 || range->last > 255) {
      return setting.Invalid(
          "exit statuses from 1 to 255, such as 2,64-78. Signal N is 128+N");
    }
    for (uint32_t status = range->first; status <= range->last; ++status) {
      statuses.push_back(static_cast<int>(status));
    }
  }
  return statuses;
}

absl::StatusOr<StopSignals> ParseStopSignals(const Setting& setting) {
  StopSignals signals{.names = setting.value, .numbers = {}};
  for (const absl::string_view name :
       absl::StrSplit(setting.value, ',', absl::SkipWhitespace())) {
    const int signal =
        SignalNumber(std::string(absl::StripAsciiWhitespace(name)));
    if (signal == 0 || signal == SIGKILL || signal == SIGSTOP ||
        signal == SIGCHLD || signal == SIGPIPE) {
      return setting.Invalid(
          "names of signals that can stop a job, as in SIGTERM,SIGUSR1");
    }
    signals.numbers.push_back(signal);
  }
  return signals;
}

absl::StatusOr<Streams> ParseStreams(const Setting& setting) {
  Streams choice;
  const auto parse = [](absl::string_view text, int& streams) {
    return absl::SimpleAtoi(text, &streams) && streams >= 0 && streams <= 3;
  };
  if (parse(setting.value, choice.all)) return choice;
  choice.all = 0;
  for (const absl::string_view entry : absl::StrSplit(setting.value, ',')) {
    const std::pair<absl::string_view, absl::string_view> pair =
        absl::StrSplit(entry, absl::MaxSplits(':', 1));
    uint32_t local_rank = 0;
    if (!absl::SimpleAtoi(pair.first, &local_rank) ||
        !parse(pair.second, choice.by_local_rank[local_rank])) {
      return setting.Invalid(
          "0 (none), 1 (stdout), 2 (stderr) or 3 (both), or those by local "
          "rank, as in 0:1,1:3");
    }
  }
  return choice;
}

absl::StatusOr<std::set<uint32_t>> ParseLocalRanks(const Setting& setting) {
  std::set<uint32_t> ranks;
  for (const absl::string_view entry :
       absl::StrSplit(setting.value, ',', absl::SkipEmpty())) {
    uint32_t rank = 0;
    if (!absl::SimpleAtoi(entry, &rank)) {
      return setting.Invalid("local ranks, as in 0,2");
    }
    ranks.insert(rank);
  }
  return ranks;
}

absl::StatusOr<std::vector<std::string>> ParseFilters(const Setting& setting) {
  const std::string comma(1, '\0');
  std::vector<std::string> filters =
      absl::StrSplit(absl::StrReplaceAll(setting.value, {{",,", comma}}), ',',
                     absl::SkipEmpty());
  for (std::string& filter : filters) {
    absl::StrReplaceAll({{comma, ","}}, &filter);
  }
  return filters;
}

}  // namespace muster
