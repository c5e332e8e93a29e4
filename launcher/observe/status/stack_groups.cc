#include "launcher/observe/status/stack_groups.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "launcher/base/wording.h"

namespace muster::remote_control {

std::vector<StackGroup> GroupStacks(
    const proto::JobView& job,
    const std::map<uint64_t, proto::SteeringReply::Stacks>& answers) {
  std::map<std::string, StackGroup> by_text;
  for (const proto::JobView::Node& node : job.nodes()) {
    const auto answer = answers.find(node.id());
    if (answer == answers.end()) continue;
    for (const proto::NodeStatus::Stack& stack : answer->second.stacks()) {
      if (stack.ranks().empty()) continue;
      StackGroup& group = by_text[stack.text()];
      group.ranks.insert(group.ranks.end(), stack.ranks().begin(),
                         stack.ranks().end());
      group.hosts.push_back(node.host());
    }
  }
  std::vector<StackGroup> groups;
  for (auto& [text, group] : by_text) {
    group.text = text;
    std::ranges::sort(group.ranks);
    groups.push_back(std::move(group));
  }
  std::ranges::sort(groups, {}, [](const StackGroup& group) {
    return std::pair(group.ranks.size(), group.ranks[0]);
  });
  return groups;
}

Lines StacksScreen(const std::vector<StackGroup>& groups,
                   const Screen& screen) {
  Lines lines;
  for (const StackGroup& group : groups) {
    if (!lines.empty()) lines.emplace_back();
    const size_t half = std::max<size_t>(screen.columns / 2, 20);
    const std::string ranks = Ranks(ClipNumbers(group.ranks, half));
    lines.push_back(screen.Paint(
        absl::StrCat(ranks, " on ",
                     ClipHosts(group.hosts, 2 * half - ranks.size() - 5), ":"),
        Colour::kBold));
    for (const absl::string_view frame : absl::StrSplit(group.text, '\n')) {
      lines.push_back(absl::StrCat("  ", frame));
    }
  }
  return lines;
}

}  // namespace muster::remote_control
