#include "launcher/config/order.h"

#include <algorithm>
#include <csignal>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/bootstrap.h"
#include "common/host_list.h"
#include "common/status_macros.h"
#include "launcher/base/wording.h"

namespace muster::remote_control {
namespace {

using Words = std::vector<std::string>::const_iterator;

constexpr int kMostLines = 100'000;
constexpr absl::Duration kAnswerTime = absl::Seconds(5);
constexpr absl::Duration kInterval = absl::Seconds(2);

absl::StatusOr<const Flag*> FindFlag(const Usage& usage,
                                     const std::string& typed) {
  const std::string spelling = absl::StrReplaceAll(typed, {{"_", "-"}});
  std::vector<std::string> spellings;
  for (const Flag& flag : usage.flags) {
    spellings.push_back("--" + std::string(flag.name));
    if (spelling == spellings.back() ||
        spelling == std::string{'-', flag.letter}) {
      return &flag;
    }
  }
  // Those of `muster run`.
  const std::string likely = spelling == "--rdzv-id"         ? "--job"
                             : spelling == "--rdzv-endpoint" ? "--endpoint"
                             : spelling.starts_with("--")    ? spelling
                                                             : "-" + spelling;
  const std::optional<std::string> meant =
      likely.size() > 3 ? Suggest(likely, spellings) : std::nullopt;
  return absl::InvalidArgumentError(absl::StrCat(
      "unknown flag ", typed, ". ",
      meant ? absl::StrCat("Did you mean ", *meant, "?")
            : absl::StrCat("See `muster ", usage.name, " --help`.")));
}

// Takes the flag's value too.
absl::Status ReadFlag(const Usage& usage, Words& next, Words end,
                      Settings& flags) {
  const std::string& word = *next++;
  const size_t equals = word.find('=');
  ASSIGN_OR_RETURN(const Flag* flag, FindFlag(usage, word.substr(0, equals)));
  const std::string name(flag->name);
  Setting setting{.source = "--" + name};
  if (equals != std::string::npos) {
    if (flag->is_switch()) {
      return absl::InvalidArgumentError(setting.source + " takes no value.");
    }
    setting.value = word.substr(equals + 1);
  } else if (!flag->is_switch() && next != end && !next->starts_with("--")) {
    setting.value = *next++;
  }
  if (!flag->is_switch() && setting.value.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        setting.source, " needs a value: ", std::string(flag->value), "."));
  }
  if (name == "rank" && flags.Has(name)) {
    setting.value = absl::StrCat(flags.Text(name, ""), ",", setting.value);
  } else if (!flag->is_switch() &&
             flags.Text(name, setting.value) != setting.value) {
    return absl::InvalidArgumentError(setting.source +
                                      " is given twice. Give it once.");
  }
  flags.Set(name, std::move(setting));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<uint32_t>> ParseRanks(const Setting& setting) {
  std::vector<NumberRange> runs;
  for (const absl::string_view text : absl::StrSplit(setting.value, ',')) {
    const std::optional<NumberRange> run = ParseRange(text);
    if (!run || run->last >= kMaxWorldSize) {
      return setting.Invalid("ranks, such as 3 or 0,8-15");
    }
    runs.push_back(*run);
  }
  std::ranges::sort(runs, {}, &NumberRange::first);
  std::vector<uint32_t> ranks;
  uint32_t next = 0;
  for (const auto& [first, last] : runs) {
    for (next = std::max(next, first); next <= last; ++next) {
      ranks.push_back(next);
    }
  }
  return ranks;
}

absl::StatusOr<absl::Duration> PositiveTime(const Settings& flags,
                                            const std::string& name,
                                            absl::Duration fallback) {
  ASSIGN_OR_RETURN(const absl::Duration time, flags.Time(name, fallback));
  if (time > absl::ZeroDuration()) return time;
  return flags.Find(name)->Invalid("more than 0");
}

absl::Status CheckOperands(const Usage& usage, const Order& order) {
  if (usage.max_operands == 0 && !order.operands.empty()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "`muster %s` takes only flags. If '%s' is a job, put --job before it.",
        usage.name, order.operands[0]));
  }
  if (order.operands.size() < usage.min_operands ||
      order.operands.size() > usage.max_operands) {
    return absl::InvalidArgumentError(
        absl::StrFormat("usage: muster %s %s. See `muster %s --help`.",
                        usage.name, usage.operands, usage.name));
  }
  return absl::OkStatus();
}

absl::Status CheckFlags(const Settings& flags) {
  RETURN_IF_ERROR(flags.Int("pid", 1, 1, kAny).status());
  RETURN_IF_ERROR(flags.Choice("stream", {"stdout", "stderr"}).status());
  if (flags.Has("pid") && flags.Has("endpoint")) {
    return absl::InvalidArgumentError(
        "--pid is for a job on this machine. With --endpoint, give --job.");
  }
  if (flags.Has("interval") && !flags.Has("watch")) {
    return absl::InvalidArgumentError("--interval needs --watch.");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Order> ParseOrder(const Usage& usage,
                                 const std::vector<std::string>& arguments) {
  Order order;
  bool flags_ended = false;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const bool as_for_kill = usage.name == "signal" && ParseSignal(*next).ok();
    if (flags_ended || !next->starts_with('-') || as_for_kill) {
      order.operands.push_back(*next++);
    } else if (*next == "--") {
      flags_ended = true;
      ++next;
    } else {
      RETURN_IF_ERROR(ReadFlag(usage, next, arguments.end(), order.flags));
    }
  }
  const Settings& flags = order.flags;
  if (flags.Has("help")) return order;
  RETURN_IF_ERROR(CheckOperands(usage, order));
  RETURN_IF_ERROR(CheckFlags(flags));
  if (usage.name == "signal") {
    RETURN_IF_ERROR(ParseSignal(order.operands[0]).status());
  }
  if (flags.Has("tail")) {
    ASSIGN_OR_RETURN(order.tail, flags.Find("tail")->Int(0, kMostLines));
  }
  if (flags.Has("rank")) {
    ASSIGN_OR_RETURN(order.ranks, ParseRanks(*flags.Find("rank")));
  }
  ASSIGN_OR_RETURN(order.answer_time,
                   PositiveTime(flags, "timeout", kAnswerTime));
  ASSIGN_OR_RETURN(order.interval, PositiveTime(flags, "interval", kInterval));
  return order;
}

absl::StatusOr<int> ParseSignal(const std::string& word) {
  const std::string name =
      absl::AsciiStrToUpper(word.substr(word.starts_with('-') ? 1 : 0));
  int number = 0;
  if (!absl::SimpleAtoi(name, &number)) {
    number = SignalNumber(name.starts_with("SIG") ? name : "SIG" + name);
  }
  if (number > 0 && number < NSIG) return number;
  return absl::InvalidArgumentError(absl::StrFormat(
      "'%s' is not a signal. Give a name, such as USR1, or a number from 1 to "
      "%d.",
      word, NSIG - 1));
}

}  // namespace muster::remote_control
