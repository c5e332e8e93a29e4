#include "common/links/outliers.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace muster {
namespace {

// A congested network resends a little everywhere, so the limit for loss grows
// with the median, between these bounds.
constexpr double kLeastBadLoss = 0.03;
constexpr double kMostGoodLoss = 0.10;
constexpr double kLossFactor = 4;
// Links across racks may be a few times slower.
constexpr double kSlowFactor = 8;
// Above this, one short TCP stream says more about its ends than its link.
constexpr double kFastEnough = 250e6;
constexpr double kLatencyFactor = 20;
constexpr absl::Duration kPromptEnough = absl::Milliseconds(5);

// The middle value. Of two, the one that comes first in `order`.
template <typename T, typename Order>
T Median(std::vector<T> values, Order order) {
  const auto middle = values.begin() + (values.size() - 1) / 2;
  std::nth_element(values.begin(), middle, values.end(), order);
  return *middle;
}

LinkFigures MedianOf(const std::vector<MeasuredLink>& links,
                     bool same_machine) {
  std::vector<absl::Duration> latencies;
  std::vector<double> rates;
  std::vector<double> losses;
  for (const MeasuredLink& link : links) {
    const LinkFigures& f = link.figures;
    if (!f.problem.empty() || f.same_machine != same_machine) continue;
    latencies.push_back(f.latency);
    rates.insert(rates.end(), {f.bytes_per_second_out, f.bytes_per_second_in});
    losses.insert(losses.end(), {f.resent_out, f.resent_in});
  }
  if (latencies.empty()) return {.problem = "no link works"};
  const double rate = Median(std::move(rates), std::greater());
  const double loss = Median(std::move(losses), std::less());
  return {.latency = Median(std::move(latencies), std::less()),
          .bytes_per_second_out = rate,
          .bytes_per_second_in = rate,
          .resent_out = loss,
          .resent_in = loss,
          .same_machine = same_machine};
}

// The most that a transfer could have reached with idle CPUs.
double IdleRate(double rate, double cpu_wait) {
  return rate / (1 - std::clamp(cpu_wait, 0.0, 0.98));
}

double IdleRateOut(const LinkFigures& link) {
  return IdleRate(link.bytes_per_second_out, link.cpu_wait_out);
}

double IdleRateIn(const LinkFigures& link) {
  return IdleRate(link.bytes_per_second_in, link.cpu_wait_in);
}

double Loss(const LinkFigures& link) {
  return std::max(link.resent_out, link.resent_in);
}

bool IsLate(const LinkFigures& link, const LinkFigures& median) {
  return link.latency >
         std::max(kLatencyFactor * median.latency, kPromptEnough);
}

bool IsBad(const LinkFigures& link, const LinkFigures& median) {
  return !link.problem.empty() || IsLate(link, median) ||
         Loss(link) >= std::clamp(kLossFactor * Loss(median), kLeastBadLoss,
                                  kMostGoodLoss) ||
         std::min(IdleRateOut(link), IdleRateIn(link)) <
             std::min(median.bytes_per_second_out / kSlowFactor, kFastEnough);
}

// For each pair of nodes, whether its link is bad.
using Pairs = std::map<std::pair<size_t, size_t>, bool>;

// The nodes with the largest share of bad links, if that is most of them.
std::vector<size_t> WorstNodes(const Pairs& pairs, size_t nodes) {
  std::vector<int> all(nodes);
  std::vector<int> bad(nodes);
  for (const auto& [pair, is_bad] : pairs) {
    for (const size_t node : {pair.first, pair.second}) {
      ++all[node];
      if (is_bad) ++bad[node];
    }
  }
  std::vector<size_t> worst;
  double worst_share = 0;
  for (size_t node = 0; node < nodes; ++node) {
    if (bad[node] < 2 || 2 * bad[node] <= all[node]) continue;
    const double share = static_cast<double>(bad[node]) / all[node];
    if (share > worst_share) worst.clear();
    if (share >= worst_share) worst.push_back(node);
    worst_share = std::max(share, worst_share);
  }
  return worst;
}

// The worst go first, so that their links do not count against their partners.
std::vector<bool> MarkBadNodes(Pairs pairs, size_t nodes) {
  std::vector<bool> is_bad(nodes);
  while (true) {
    const std::vector<size_t> worst = WorstNodes(pairs, nodes);
    if (worst.empty()) return is_bad;
    for (const size_t node : worst) is_bad[node] = true;
    std::erase_if(pairs, [&](const auto& entry) {
      return is_bad[entry.first.first] || is_bad[entry.first.second];
    });
  }
}

}  // namespace

LinkFindings FindBadLinks(const std::vector<MeasuredLink>& links,
                          size_t nodes) {
  LinkFindings found;
  found.median = MedianOf(links, /*same_machine=*/false);
  found.median_within_machine = MedianOf(links, /*same_machine=*/true);
  if (!found.median.problem.empty()) found.median = found.median_within_machine;

  Pairs pairs;
  for (size_t i = 0; i < links.size(); ++i) {
    const auto& [from, to, figures] = links[i];
    if (from >= nodes || to >= nodes) continue;
    const bool is_bad = IsBad(figures, found.MedianFor(figures));
    pairs[std::minmax(from, to)] |= is_bad;
    if (is_bad) found.suspects.push_back(i);
  }
  const std::vector<bool> is_bad = MarkBadNodes(std::move(pairs), nodes);
  for (size_t node = 0; node < nodes; ++node) {
    if (is_bad[node]) found.bad_nodes.push_back(node);
  }
  for (const size_t i : found.suspects) {
    if (!is_bad[links[i].from] && !is_bad[links[i].to]) {
      found.bad_links.push_back(i);
    }
  }
  return found;
}

bool LooksBroken(const LinkFigures& link) {
  return !link.problem.empty() || Loss(link) >= kLeastBadLoss;
}

LinkFigures BestOf(const LinkFigures& a, const LinkFigures& b) {
  if (!a.problem.empty()) return b;
  if (!b.problem.empty()) return a;
  // A transfer that stalls early may show no loss, having shown too little. So
  // one without loss wins only if it is not much slower.
  const auto merit = [](double rate, double resent) {
    return resent < kLeastBadLoss ? rate : rate / 4;
  };
  const LinkFigures& out =
      merit(IdleRateOut(a), a.resent_out) > merit(IdleRateOut(b), b.resent_out)
          ? a
          : b;
  const LinkFigures& in =
      merit(IdleRateIn(a), a.resent_in) > merit(IdleRateIn(b), b.resent_in) ? a
                                                                            : b;
  return {.latency = std::min(a.latency, b.latency),
          .bytes_per_second_out = out.bytes_per_second_out,
          .bytes_per_second_in = in.bytes_per_second_in,
          .resent_out = out.resent_out,
          .resent_in = in.resent_in,
          .cpu_wait_out = out.cpu_wait_out,
          .cpu_wait_in = in.cpu_wait_in,
          .same_machine = a.same_machine};
}

bool IsWorseInwards(const LinkFigures& link) {
  if (!link.problem.empty()) return false;
  // Loss one way slows both ways, since it also takes acknowledgements.
  if (Loss(link) >= kLeastBadLoss) return link.resent_in > link.resent_out;
  return IdleRateIn(link) < IdleRateOut(link);
}

std::string DescribeLink(const LinkFigures& link, const LinkFigures& median) {
  if (!link.problem.empty()) return link.problem;
  const bool inwards = IsWorseInwards(link);
  const auto figures = [&](const LinkFigures& of, const char* latency,
                           const char* resent) {
    return absl::StrFormat(
        "%s%s and %.0f%%%s",
        IsLate(link, median)
            ? absl::StrCat(FormatLatency(of.latency), latency, ", ")
            : "",
        FormatByteRate(inwards ? of.bytes_per_second_in
                               : of.bytes_per_second_out),
        100 * (inwards ? of.resent_in : of.resent_out), resent);
  };
  return absl::StrCat(figures(link, " round trip", " resent"),
                      ", where the median is ", figures(median, "", ""));
}

std::string FormatByteRate(double bytes_per_second) {
  double value = bytes_per_second / 1000;
  const char* unit = "kMG";
  for (; value >= 999.5 && unit[1] != '\0'; ++unit) value /= 1000;
  return absl::StrFormat("%.*f %cB/s", value < 9.95 ? 1 : 0, value, *unit);
}

std::string FormatLatency(absl::Duration latency) {
  const double ms = absl::ToDoubleMilliseconds(latency);
  return ms < 10 ? absl::StrFormat("%.2g ms", ms)
                 : absl::StrFormat("%.0f ms", ms);
}

}  // namespace muster
