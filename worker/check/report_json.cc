#include "worker/check/report_json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/links/pairs.h"
#include "worker/check/report_text.h"

namespace muster::check {
namespace {

using nlohmann::json;

constexpr int kFormatVersion = 1;

json TextOrNull(const std::string& text) {
  return text.empty() ? json() : json(text);
}

bool Has(const std::vector<size_t>& sorted, size_t index) {
  return std::ranges::binary_search(sorted, index);
}

json Figures(const LinkFigures& link) {
  if (!link.problem.empty()) return nullptr;
  return {{"round_trip_seconds", absl::ToDoubleSeconds(link.latency)},
          {"bytes_per_second_out", link.bytes_per_second_out},
          {"bytes_per_second_in", link.bytes_per_second_in},
          {"resent_out", link.resent_out},
          {"resent_in", link.resent_in}};
}

json Nodes(const Report& report) {
  json nodes = json::array();
  for (size_t i = 0; i < report.nodes.size(); ++i) {
    const Node& node = report.nodes[i];
    nodes.push_back({{"node_rank", i},
                     {"host", node.host},
                     {"address", node.address},
                     {"workers", node.workers},
                     {"bad", Has(report.link_findings.bad_nodes, i)}});
  }
  return nodes;
}

json Links(const Report& report) {
  json links = json::array();
  for (size_t i = 0; i < report.links.size(); ++i) {
    const bool is_bad = Has(report.link_findings.suspects, i);
    const auto [from, to, figures] =
        is_bad ? WorseWayOut(report.links[i]) : report.links[i];
    links.push_back({{"from", from},
                     {"to", to},
                     {"bad", is_bad},
                     {"problem", TextOrNull(figures.problem)},
                     {"figures", Figures(figures)}});
  }
  return links;
}

json Devices(const Report& report) {
  json devices = json::array();
  for (size_t rank = 0; rank < report.devices.size(); ++rank) {
    const DeviceFigures& device = report.devices[rank];
    const bool has_run = device.operations_per_second > 0;
    devices.push_back(
        {{"rank", rank},
         {"node_rank", device.node},
         {"name", device.name},
         {"model", TextOrNull(device.model)},
         {"bad", Has(report.device_findings.bad, rank)},
         {"problem", TextOrNull(device.problem + device.why_untested)},
         {"correct", has_run ? json(device.correct) : json()},
         {"flops", has_run ? json(device.operations_per_second) : json()}});
  }
  return devices;
}

json Collectives(const Report& report) {
  json collectives = json::array();
  for (const Trial& trial : report.trials) {
    collectives.push_back(
        {{"operation", trial.operation},
         {"backend", trial.backend},
         {"bytes", trial.bytes},
         {"seconds", std::chrono::duration<double>(trial.time).count()},
         {"correct", trial.correct}});
  }
  return collectives;
}

}  // namespace

std::string ReportJson(const Report& report) {
  json good_hosts = json::array();
  for (const HostVerdict& host : JudgeHosts(report)) {
    if (host.why_left_out.empty()) good_hosts.push_back(host.host);
  }
  const json document = {
      {"format_version", kFormatVersion},
      {"passed", report.Passed()},
      {"findings", Findings(report)},
      {"good_hosts", good_hosts},
      {"nodes", Nodes(report)},
      {"links", Links(report)},
      {"links_sampled", !CoversAllPairs(report.nodes.size(), kMostLinkRounds)},
      {"link_median", Figures(report.link_findings.median)},
      {"devices", Devices(report)},
      {"collectives", Collectives(report)},
      {"collectives_skipped", TextOrNull(report.why_no_trials)}};
  return document.dump(-1, ' ', /*ensure_ascii=*/false,
                       json::error_handler_t::replace) +
         "\n";
}

}  // namespace muster::check
