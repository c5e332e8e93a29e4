#include "common/links/pairs.h"

#include <algorithm>

namespace muster {
namespace {

size_t RoundsForAllPairs(size_t nodes) {
  return nodes < 2 ? 0 : nodes - 1 + nodes % 2;
}

// A round robin. Partners add up to twice the round, modulo an odd number. The
// node left over meets the last of an even number of nodes.
std::optional<size_t> PartnerAmongAll(size_t node, size_t round, size_t nodes) {
  const size_t odd = RoundsForAllPairs(nodes);
  if (node == odd) return round;
  if (node != round) return (2 * round + odd - node) % odd;
  if (odd < nodes) return odd;
  return std::nullopt;
}

// Two rounds of neighbours, then rounds in which partners have a fixed sum.
std::optional<size_t> PartnerInSample(size_t node, size_t round, size_t nodes,
                                      size_t rounds) {
  const size_t next = (node + 1) % nodes;
  const size_t previous = (node + nodes - 1) % nodes;
  const auto closes_odd_ring = [&](size_t partner) {
    return nodes % 2 == 1 && std::min(node, partner) == 0 &&
           std::max(node, partner) == nodes - 1;
  };
  if (round < 2) {
    const size_t partner = node % 2 == round ? next : previous;
    if (closes_odd_ring(partner)) return std::nullopt;
    return partner;
  }
  // The first sum is that of the pair which closes the ring.
  const size_t sum = nodes - 1 - (round - 2) * nodes / (rounds - 2);
  const size_t partner = (sum + nodes - node) % nodes;
  const bool has_met =
      (partner == next || partner == previous) && !closes_odd_ring(partner);
  if (partner == node || has_met) return std::nullopt;
  return partner;
}

}  // namespace

bool CoversAllPairs(size_t nodes, size_t max_rounds) {
  return RoundsForAllPairs(nodes) <= max_rounds;
}

size_t LinkRounds(size_t nodes, size_t max_rounds) {
  return std::min(RoundsForAllPairs(nodes), max_rounds);
}

std::optional<size_t> PartnerOf(size_t node, size_t round, size_t nodes,
                                size_t max_rounds) {
  if (node >= nodes || round >= LinkRounds(nodes, max_rounds)) {
    return std::nullopt;
  }
  return CoversAllPairs(nodes, max_rounds)
             ? PartnerAmongAll(node, round, nodes)
             : PartnerInSample(node, round, nodes, max_rounds);
}

}  // namespace muster
