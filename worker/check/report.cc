#include "worker/check/report.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace muster::check {
namespace {

// Healthy GPUs of one model differ by a tenth or so. A CPU's speed also depends
// on the kind of core, and on what runs on its other thread.
constexpr double kSlowGpuFactor = 1.5;
constexpr double kSlowCpuFactor = 4;

// By host, why it is left out.
using Reasons = std::map<std::string, std::string>;

void LeaveOutAnEndOfEachBadLink(const Report& report, Reasons& reasons) {
  std::vector<int> bad_links(report.nodes.size());
  for (const size_t i : report.link_findings.bad_links) {
    ++bad_links[report.links[i].from];
    ++bad_links[report.links[i].to];
  }
  for (const size_t i : report.link_findings.bad_links) {
    size_t kept = report.links[i].from;
    size_t other = report.links[i].to;
    if (reasons.contains(report.nodes[kept].host)) continue;
    if (reasons.contains(report.nodes[other].host)) continue;
    if (std::pair(bad_links[kept], kept) > std::pair(bad_links[other], other)) {
      std::swap(kept, other);
    }
    reasons[report.nodes[other].host] =
        absl::StrCat("its link with ", report.nodes[kept].name, " is bad");
  }
}

}  // namespace

size_t Report::WrongTrials() const {
  return std::ranges::count(trials, false, &Trial::correct);
}

bool Report::Passed() const {
  return link_findings.suspects.empty() && device_findings.bad.empty() &&
         WrongTrials() == 0;
}

DeviceFindings FindBadDevices(const std::vector<DeviceFigures>& devices,
                              bool on_gpus) {
  std::map<std::string, std::vector<double>> speeds;
  for (const DeviceFigures& device : devices) {
    if (device.operations_per_second == 0) continue;
    speeds[device.model].push_back(device.operations_per_second);
  }
  DeviceFindings found;
  for (auto& [model, values] : speeds) {
    std::ranges::sort(values);
    found.median_by_model[model] = values[values.size() / 2];
  }
  const double factor = on_gpus ? kSlowGpuFactor : kSlowCpuFactor;
  for (size_t rank = 0; rank < devices.size(); ++rank) {
    const DeviceFigures& device = devices[rank];
    const double speed = device.operations_per_second;
    if (!device.problem.empty() || !device.correct ||
        (speed > 0 && speed * factor < found.median_by_model[device.model])) {
      found.bad.push_back(rank);
    }
  }
  return found;
}

MeasuredLink WorseWayOut(MeasuredLink link) {
  LinkFigures& figures = link.figures;
  if (!IsWorseInwards(figures)) return link;
  std::swap(link.from, link.to);
  std::swap(figures.bytes_per_second_out, figures.bytes_per_second_in);
  std::swap(figures.resent_out, figures.resent_in);
  std::swap(figures.cpu_wait_out, figures.cpu_wait_in);
  return link;
}

std::vector<HostVerdict> JudgeHosts(const Report& report) {
  Reasons reasons;
  for (const size_t node : report.link_findings.bad_nodes) {
    reasons.emplace(report.nodes[node].host, "most of its links are bad");
  }
  for (const size_t rank : report.device_findings.bad) {
    const DeviceFigures& device = report.devices[rank];
    reasons.emplace(report.nodes[device.node].host,
                    absl::StrCat("its ", device.name, " is bad"));
  }
  LeaveOutAnEndOfEachBadLink(report, reasons);
  // Any rank may have spoilt what another received.
  const bool suspects_all =
      report.WrongTrials() > 0 &&
      std::ranges::all_of(report.devices, &DeviceFigures::correct);

  std::vector<HostVerdict> hosts;
  std::map<std::string, size_t> positions;
  for (const Node& node : report.nodes) {
    if (suspects_all) reasons.emplace(node.host, "a collective was wrong");
    const auto [position, is_new] = positions.emplace(node.host, hosts.size());
    if (is_new) hosts.push_back({node.host, 0, reasons[node.host]});
    hosts[position->second].workers += node.workers;
  }
  return hosts;
}

}  // namespace muster::check
