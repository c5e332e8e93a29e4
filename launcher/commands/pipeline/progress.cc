#include "launcher/commands/pipeline/progress.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "launcher/commands/pipeline/json_text.h"

namespace muster::pipeline {
namespace {

constexpr int kResultsFormat = 1;
constexpr size_t kMaxListed = 20;

// By State.
constexpr const char* kStateNames[] = {"not_run", "succeeded", "failed",
                                       "skipped", "stopped"};

std::string NumberOrNull(std::optional<int> number) {
  return number ? absl::StrCat(*number) : "null";
}

std::string List(const std::vector<std::string>& names) {
  const auto end = names.begin() + std::min(names.size(), kMaxListed);
  return absl::StrCat(absl::StrJoin(names.begin(), end, ", "),
                      end == names.end()
                          ? ""
                          : absl::StrCat(" and ", names.end() - end, " more"));
}

}  // namespace

Progress::Progress(const std::vector<Step>& steps) : steps_(steps) {
  for (const Step& step : steps) entries_[step.name] = {};
}

void Progress::Set(const std::string& step, Entry entry) {
  entries_.at(step) = std::move(entry);
}

void Progress::Succeed(Record record, bool resumed) {
  const std::string step = record.step;
  Set(step, {.state = kSucceeded, .resumed = resumed, .exit_status = 0});
  done_[step] = std::move(record);
}

std::optional<std::string> Progress::UnmetNeed(const Step& step) const {
  for (const auto& [need, line] : Needs(step)) {
    if (!done_.contains(need)) return need;
  }
  return std::nullopt;
}

int Progress::ExitStatus() const {
  for (const State state : {kStopped, kFailed}) {
    for (const std::string& step : StepsThat(state)) {
      if (const auto status = entries_.at(step).exit_status) return *status;
    }
  }
  return 0;
}

std::string Progress::Summary() const {
  if (ExitStatus() == 0) return "";
  std::string text =
      StepsThat(kStopped).empty() ? "pipeline failed" : "pipeline was stopped";
  for (const auto& [state, title] :
       {std::pair(kFailed, "Failed"), std::pair(kSkipped, "Skipped"),
        std::pair(kStopped, "Stopped"), std::pair(kNotRun, "Not run")}) {
    const std::vector<std::string> steps = StepsThat(state);
    if (!steps.empty()) absl::StrAppend(&text, "\n", title, ": ", List(steps));
  }
  return text;
}

std::string Progress::ResultsJson(std::optional<int> exit_status) const {
  const auto result = [&](const Step& step) -> absl::string_view {
    const auto record = done_.find(step.name);
    if (record == done_.end() || record->second.result.empty()) return "null";
    return record->second.result;
  };
  const auto member = [&](std::string* out, const Step& step) {
    const Entry& entry = entries_.at(step.name);
    absl::StrAppendFormat(
        out,
        R"(    %s: {"state": "%s", "resumed": %s, "exit_status": %s, )"
        R"("problem": %s, "result": %s})",
        JsonString(step.name), kStateNames[entry.state],
        entry.resumed ? "true" : "false", NumberOrNull(entry.exit_status),
        entry.problem.empty() ? "null" : JsonString(entry.problem),
        result(step));
  };
  return absl::StrFormat(
      "{\n  \"format_version\": %d,\n  \"exit_status\": %s,\n"
      "  \"steps\": {\n%s\n  },\n  \"final\": %s\n}\n",
      kResultsFormat, NumberOrNull(exit_status),
      absl::StrJoin(steps_, ",\n", member), result(steps_.back()));
}

std::vector<std::string> Progress::StepsThat(State state) const {
  std::vector<std::string> names;
  for (const Step& step : steps_) {
    if (entries_.at(step.name).state == state) names.push_back(step.name);
  }
  return names;
}

}  // namespace muster::pipeline
