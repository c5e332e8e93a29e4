#include "launcher/commands/pipeline/plan.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "launcher/commands/pipeline/inputs.h"
#include "launcher/commands/pipeline/json_text.h"

namespace muster::pipeline {
namespace {

std::string Shown(const std::string& word) {
  const std::string quoted = JsonString(word);
  const bool plain = !word.empty() && quoted.size() == word.size() + 2 &&
                     word.find(' ') == std::string::npos;
  return plain ? word : quoted;
}

// Adds the record to `kept` if the step need not run again.
std::string WhatWillHappen(const Step& step, const Record& record,
                           Records& kept) {
  if (record.definition != DefinitionDigest(step)) {
    return "runs again: " + WhyStale(record, {});
  }
  for (const auto& [need, line] : Needs(step)) {
    if (!kept.contains(need)) return "may run again, after " + need;
  }
  const absl::StatusOr<Assignment> assignment = AssignmentFor(step, kept);
  if (!assignment.ok()) {
    return absl::StrCat("fails: ", assignment.status().message());
  }
  const std::string reason = WhyStale(record, *assignment);
  if (!reason.empty()) return "runs again: " + reason;
  kept[step.name] = record;
  return "has finished, and does not run again";
}

}  // namespace

std::string PlanText(const std::vector<Step>& steps, const Records& saved,
                     const std::set<std::string>& rerun) {
  std::string text;
  const auto add = [&](const std::string& key, const std::string& value) {
    absl::StrAppend(&text, "   ", key, ": ", value, "\n");
  };
  Records kept;
  int number = 0;
  for (const Step& step : steps) {
    absl::StrAppend(&text, ++number, ". ", step.name, "\n");
    std::vector<std::string> words;
    if (step.is_module) words.emplace_back("-m");
    for (const std::string& word : step.run) words.push_back(Shown(word));
    add("run", absl::StrJoin(words, " "));

    std::vector<std::string> needs;
    for (const auto& [need, line] : Needs(step)) needs.push_back(need);
    if (!needs.empty()) add("after", absl::StrJoin(needs, ", "));
    for (const auto& [name, input] : step.inputs) {
      add("input " + name, Shown(PathText(input)));
    }
    for (const auto& [name, value] : step.env) add("env " + name, Shown(value));
    if (step.nodes) add("nnodes", absl::StrCat(*step.nodes));
    for (const auto& [name, value] : step.written) {
      add(absl::StrReplaceAll(name, {{"-", "_"}}), value);
    }
    if (const auto record = saved.find(step.name); record != saved.end()) {
      add("state", rerun.contains(step.name)
                       ? "runs again: --rerun names it"
                       : WhatWillHappen(step, record->second, kept));
    }
  }
  return text;
}

}  // namespace muster::pipeline
