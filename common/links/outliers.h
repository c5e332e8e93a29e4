// Decides which links and nodes are bad. One measurement can be unlucky, so
// measure a suspect again and judge the BestOf both.
#ifndef COMMON_LINKS_OUTLIERS_H_
#define COMMON_LINKS_OUTLIERS_H_

#include <cstddef>
#include <string>
#include <vector>

#include "common/links/figures.h"

namespace muster {

struct MeasuredLink {
  size_t from = 0;  // the node that measured
  size_t to = 0;
  LinkFigures figures;
};

struct LinkFindings {
  // Indices of links, without those that a bad node explains.
  std::vector<size_t> bad_links;
  // Those whose links to most partners, and to at least two, are bad.
  std::vector<size_t> bad_nodes;
  // Indices of all bad links, with those of the bad nodes.
  std::vector<size_t> suspects;
  // Of the working links between machines, or if there is none, of those within
  // one. Both directions are equal. Has a `problem` if no link works.
  LinkFigures median;
  // Links within a machine are far faster, and are judged among themselves.
  LinkFigures median_within_machine;

  const LinkFigures& MedianFor(const LinkFigures& link) const {
    return link.same_machine ? median_within_machine : median;
  }
};

// A link is bad if it does not work, loses packets, or is many times slower
// than the median. A pair may be there twice, as measured from each end.
LinkFindings FindBadLinks(const std::vector<MeasuredLink>& links, size_t nodes);

// Whether a link is dead or loses packets, which shows without a median.
bool LooksBroken(const LinkFigures& link);

// For each direction, the better of two measurements by the same node.
LinkFigures BestOf(const LinkFigures& a, const LinkFigures& b);

// Whether the worse direction is the one towards the node that measured.
bool IsWorseInwards(const LinkFigures& link);

// The worse direction: "12 MB/s and 18% resent, where the median is 2.1 GB/s
// and 0%". Gives the latency too if that is bad, and of a dead link only the
// problem.
std::string DescribeLink(const LinkFigures& link, const LinkFigures& median);

// "2.1 GB/s" and "0.05 ms".
std::string FormatByteRate(double bytes_per_second);
std::string FormatLatency(absl::Duration latency);

}  // namespace muster

#endif  // COMMON_LINKS_OUTLIERS_H_
