// Which links to test: rounds in which each node has at most one partner.
#ifndef COMMON_LINKS_PAIRS_H_
#define COMMON_LINKS_PAIRS_H_

#include <cstddef>
#include <optional>

namespace muster {

// Whether `max_rounds` cover all pairs. An odd number does so for one node more
// than itself. Otherwise the rounds are a sample.
bool CoversAllPairs(size_t nodes, size_t max_rounds);

size_t LinkRounds(size_t nodes, size_t max_rounds);

// Nullopt if `node` rests in that round. No pair comes twice. A sample of three
// rounds or more has each node's neighbours in the ring of ranks, and its other
// partners are spread evenly over the job.
std::optional<size_t> PartnerOf(size_t node, size_t round, size_t nodes,
                                size_t max_rounds);

}  // namespace muster

#endif  // COMMON_LINKS_PAIRS_H_
