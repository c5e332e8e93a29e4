#include "worker/check/report_text.h"

#include <algorithm>
#include <map>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/links/pairs.h"

namespace muster::check {
namespace {

constexpr size_t kMostFindingsShown = 20;
constexpr size_t kMostDeviceLines = 4;

std::string Line(const std::string& operation, const std::string& backend,
                 std::vector<std::string> cells, const char* result) {
  cells.resize(kSizes.size(), "-");
  std::string line = absl::StrFormat("%-17s  %-8s", operation, backend);
  for (const std::string& cell : cells)
    absl::StrAppendFormat(&line, "  %11s", cell);
  return absl::StrCat(line, "  ", result, "\n");
}

// One operation's trials, by size.
std::string Row(std::span<const Trial> trials) {
  std::vector<std::string> times;
  for (const Trial& trial : trials) {
    const std::chrono::duration<double, std::milli> time = trial.time;
    times.push_back(absl::StrFormat("%.3f ms", time.count()));
  }
  return Line(trials[0].operation, trials[0].backend, times,
              std::ranges::all_of(trials, &Trial::correct) ? "ok" : "WRONG");
}

std::string Table(const std::vector<Trial>& trials) {
  std::vector<std::string> sizes;
  for (const size_t bytes : kSizes) sizes.push_back(FormatSize(bytes));
  std::string table = Line("operation", "back end", sizes, "result");
  for (auto first = trials.begin(); first != trials.end();) {
    const auto end = std::find_if(first, trials.end(), [&](const Trial& trial) {
      return trial.operation != first->operation;
    });
    table += Row({first, end});
    first = end;
  }
  return table;
}

std::string FormatSpeed(double operations_per_second) {
  return operations_per_second < 999.5e9
             ? absl::StrFormat("%.3g GFLOP/s", operations_per_second / 1e9)
             : absl::StrFormat("%.3g TFLOP/s", operations_per_second / 1e12);
}

// "from a to b: ..."
std::string LinkText(const Report& report, size_t index) {
  const auto [from, to, figures] = WorseWayOut(report.links[index]);
  const bool works = figures.problem.empty();
  return absl::StrCat(
      works ? "from " : "between ", report.nodes[from].name,
      works ? " to " : " and ", report.nodes[to].name, ": ",
      DescribeLink(figures, report.link_findings.MedianFor(figures)));
}

std::string BadNodeText(const Report& report, size_t node) {
  const auto touches = [&](const MeasuredLink& link) {
    return link.from == node || link.to == node;
  };
  std::vector<size_t> bad;
  for (const size_t i : report.link_findings.suspects) {
    if (touches(report.links[i])) bad.push_back(i);
  }
  return absl::StrFormat("Bad node %s: %d of its %d links are bad, as %s.",
                         report.nodes[node].name, bad.size(),
                         std::ranges::count_if(report.links, touches),
                         LinkText(report, bad.front()));
}

std::string BadDeviceText(const Report& report, size_t rank) {
  const DeviceFigures& device = report.devices[rank];
  std::string fault = device.problem;
  if (!device.correct) {
    fault = "its arithmetic gave wrong results";
  } else if (fault.empty()) {
    fault = absl::StrCat(
        FormatSpeed(device.operations_per_second), ", where the median is ",
        FormatSpeed(report.device_findings.median_by_model.at(device.model)));
  }
  return absl::StrFormat("Bad %s on %s (rank %d): %s%s", device.name,
                         report.nodes[device.node].name, rank, fault,
                         fault.ends_with('.') ? "" : ".");
}

std::string LinkSummary(const Report& report) {
  const size_t nodes = report.nodes.size();
  if (nodes < 2) return "";
  std::string text = absl::StrCat("Links: ", report.links.size());
  if (!CoversAllPairs(nodes, kMostLinkRounds)) {
    absl::StrAppend(&text, ", a sample of the ", nodes * (nodes - 1) / 2, ",");
  }
  absl::StrAppend(&text, " between ", nodes, " nodes");
  const LinkFigures& median = report.link_findings.median;
  if (!median.problem.empty()) return absl::StrCat(text, "; none works.\n");
  return absl::StrCat(text, "; median ",
                      FormatByteRate(median.bytes_per_second_out), ", ",
                      FormatLatency(median.latency), " round trip.\n");
}

std::string DeviceSummary(const Report& report) {
  const auto& medians = report.device_findings.median_by_model;
  std::map<std::string, size_t> counts;
  for (const DeviceFigures& device : report.devices) {
    if (!device.why_untested.empty()) {
      ++counts["not tested: " + device.why_untested];
    } else if (device.operations_per_second > 0) {
      ++counts[absl::StrCat("of ", device.model, "; median ",
                            FormatSpeed(medians.at(device.model)))];
    }
  }
  std::string text;
  size_t lines = 0;
  for (const auto& [what, count] : counts) {
    if (++lines > kMostDeviceLines) return text + "Devices: and others.\n";
    absl::StrAppend(&text, "Devices: ", count, " ", what, ".\n");
  }
  return text;
}

std::string ClosingLine(const Report& report) {
  const std::string where =
      absl::StrCat(" on ", Count(report.devices.size(), "rank"), ", using ",
                   report.on_gpus ? "GPUs" : "CPUs");
  const size_t trials = report.trials.size();
  if (report.Passed()) {
    return absl::StrCat("All ", trials, " checks passed", where, ".\n");
  }
  std::vector<std::string> faults;
  const auto add = [&](const std::vector<size_t>& found, const char* noun) {
    if (!found.empty()) faults.push_back(Count(found.size(), noun));
  };
  add(report.link_findings.bad_nodes, "bad node");
  add(report.link_findings.bad_links, "bad link");
  add(report.device_findings.bad, "bad device");
  const size_t wrong = report.WrongTrials();
  return absl::StrCat(
      wrong > 0 ? absl::StrCat(wrong, " of ", trials, " checks") : "The check",
      " FAILED", where, faults.empty() ? "" : ": ", absl::StrJoin(faults, ", "),
      ".\n");
}

}  // namespace

std::vector<std::string> Findings(const Report& report) {
  std::vector<std::string> lines;
  for (const size_t node : report.link_findings.bad_nodes) {
    lines.push_back(BadNodeText(report, node));
  }
  for (const size_t link : report.link_findings.bad_links) {
    lines.push_back(absl::StrCat("Bad link ", LinkText(report, link), "."));
  }
  for (const size_t rank : report.device_findings.bad) {
    lines.push_back(BadDeviceText(report, rank));
  }
  return lines;
}

std::string ReportText(const Report& report) {
  std::string text = report.trials.empty()
                         ? absl::StrCat("The collectives were skipped, since ",
                                        report.why_no_trials, ".\n")
                         : Table(report.trials);
  absl::StrAppend(&text, LinkSummary(report), DeviceSummary(report));
  const std::vector<std::string> findings = Findings(report);
  const size_t shown = std::min(findings.size(), kMostFindingsShown);
  for (size_t i = 0; i < shown; ++i) absl::StrAppend(&text, findings[i], "\n");
  if (shown < findings.size()) {
    absl::StrAppend(&text, "And ", findings.size() - shown,
                    " more, which --json shows.\n");
  }
  return text + ClosingLine(report);
}

std::string HostFileText(const Report& report) {
  std::string text;
  for (const auto& [host, workers, why_left_out] : JudgeHosts(report)) {
    text += why_left_out.empty()
                ? absl::StrCat(host, " slots=", workers, "\n")
                : absl::StrCat("# ", host, ": ", why_left_out, "\n");
  }
  return text;
}

std::string FormatSize(size_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (bytes < 1 << 10) return absl::StrCat(bytes, " B");
  if (bytes < 1 << 20) return absl::StrFormat("%.4g KiB", size / (1 << 10));
  return absl::StrFormat("%.3g MiB", size / (1 << 20));
}

std::string Count(size_t count, const char* noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace muster::check
