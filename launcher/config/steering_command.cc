#include "launcher/config/steering_command.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_split.h"
#include "common/bootstrap.h"
#include "common/host_list.h"
#include "common/status_macros.h"

namespace muster {
namespace {

constexpr int kMostLines = 100'000;
constexpr absl::Duration kAnswerTime = absl::Seconds(5);
constexpr absl::Duration kInterval = absl::Seconds(2);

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

absl::Status CheckFlags(const Settings& flags) {
  RETURN_IF_ERROR(flags.Int("pid", 1, 1, kAny).status());
  if (const Setting* stream = flags.Find("stream")) {
    RETURN_IF_ERROR(stream->OneOf({"stdout", "stderr"}).status());
  }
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

absl::StatusOr<SteeringCommand> ReadSteeringCommand(
    const ParsedCommand& parsed) {
  SteeringCommand command{parsed};
  const Settings& flags = parsed.flags;
  RETURN_IF_ERROR(CheckFlags(flags));
  if (parsed.command->is(Command::kSignal)) {
    RETURN_IF_ERROR(ParseSignal(command.operands[0]).status());
  }
  if (flags.Has("tail")) {
    ASSIGN_OR_RETURN(command.tail, flags.Find("tail")->Int(0, kMostLines));
  }
  if (flags.Has("rank")) {
    ASSIGN_OR_RETURN(command.ranks, ParseRanks(*flags.Find("rank")));
  }
  ASSIGN_OR_RETURN(command.answer_time,
                   PositiveTime(flags, "timeout", kAnswerTime));
  ASSIGN_OR_RETURN(command.interval,
                   PositiveTime(flags, "interval", kInterval));
  return command;
}

}  // namespace muster
