#include "launcher/observe/status/node_names.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/host_list.h"
#include "common/status_macros.h"
#include "launcher/observe/status/screen.h"

namespace muster::remote_control {
namespace {

using proto::JobView;

absl::StatusOr<std::set<uint64_t>> Match(const JobView& job,
                                         const std::string& name) {
  const size_t colon = std::min(name.find(':'), name.size());
  const std::string host = name.substr(0, colon);
  std::vector<std::string> all;
  std::set<std::string> fitting;
  for (const JobView::Node& node : job.nodes()) {
    all.push_back(node.host());
    if (node.host().starts_with(host + ".")) fitting.insert(node.host());
  }
  if (std::ranges::count(all, host) > 0) fitting = {host};
  if (fitting.size() > 1) {
    return absl::InvalidArgumentError(
        absl::StrFormat("'%s' fits %s. Give the whole name.", host,
                        FoldHosts({fitting.begin(), fitting.end()})));
  }
  std::set<uint64_t> ids;
  for (const JobView::Node& node : job.nodes()) {
    if (fitting.contains(node.host()) &&
        (name == host || name.substr(colon) == absl::StrCat(":", node.pid()))) {
      ids.insert(node.id());
    }
  }
  if (!ids.empty()) return ids;
  return absl::InvalidArgumentError(absl::StrFormat(
      "the job has no node '%s'%s. `muster status --all` lists its nodes.",
      name,
      all.empty() || !fitting.empty() ? "" : ", only " + ClipHosts(all, 60)));
}

}  // namespace

absl::StatusOr<std::vector<const JobView::Node*>> FindNodes(
    const JobView& job, const std::vector<std::string>& names) {
  std::set<uint64_t> ids;
  for (const std::string& list : names) {
    ASSIGN_OR_RETURN(const std::vector<std::string> expanded,
                     ExpandHosts(list));
    for (const std::string& name : expanded) {
      ASSIGN_OR_RETURN(std::set<uint64_t> matched, Match(job, name));
      ids.merge(matched);
    }
  }
  std::vector<const JobView::Node*> nodes;
  for (const JobView::Node& node : job.nodes()) {
    if (ids.contains(node.id())) nodes.push_back(&node);
  }
  return nodes;
}

}  // namespace muster::remote_control
