#include "launcher/commands/pipeline/step_order.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "launcher/commands/pipeline/names.h"
#include "launcher/commands/pipeline/yaml_tree.h"

namespace muster::pipeline {
namespace {

struct Place {
  size_t index = 0;
  std::map<std::string, int> unmet;
  std::vector<std::string> dependents;
};

using Places = std::map<std::string, Place>;

// Every step in `left` waits for another in `left`, so following them finds a
// cycle.
absl::Status DescribeCycle(const Places& left, std::string name) {
  std::vector<std::string> path;
  while (std::ranges::count(path, name) == 0) {
    path.push_back(name);
    name = left.at(name).unmet.begin()->first;
  }
  std::string cycle = name;
  for (auto step = std::ranges::find(path, name); step != path.end(); ++step) {
    const auto& [need, line] = *left.at(*step).unmet.begin();
    absl::StrAppendFormat(&cycle, "%s needs %s (line %d)",
                          *step == name ? "" : ", which", need, line);
  }
  return ErrorAtLine(
      left.at(name).unmet.begin()->second,
      absl::StrCat("a cycle: ", cycle, ". Remove one of these."));
}

}  // namespace

absl::StatusOr<std::vector<Step>> InRunningOrder(std::vector<Step> steps) {
  Places left;
  std::vector<std::string> names;
  for (const Step& step : steps) {
    left[step.name] = {.index = names.size(), .unmet = Needs(step)};
    names.push_back(step.name);
  }
  for (const std::string& name : names) {
    for (const auto& [need, line] : left.at(name).unmet) {
      if (!left.contains(need)) {
        return ErrorAtLine(
            line, absl::StrFormat("step %s needs '%s', which is no step. %s",
                                  name, need, Alternatives(need, names)));
      }
      left.at(need).dependents.push_back(name);
    }
  }

  std::vector<Step> ordered;
  while (!names.empty()) {
    std::vector<std::string> waiting;
    for (const std::string& name : names) {
      const Place& place = left.at(name);
      if (!place.unmet.empty()) {
        waiting.push_back(name);
        continue;
      }
      for (const std::string& dependent : place.dependents) {
        left.at(dependent).unmet.erase(name);
      }
      ordered.push_back(std::move(steps[place.index]));
    }
    if (waiting.size() == names.size()) return DescribeCycle(left, names[0]);
    names = std::move(waiting);
  }
  return ordered;
}

}  // namespace muster::pipeline
