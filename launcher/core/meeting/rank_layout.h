#ifndef LAUNCHER_CORE_MEETING_RANK_LAYOUT_H_
#define LAUNCHER_CORE_MEETING_RANK_LAYOUT_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace muster {

// Which node has which ranks, in one generation.
struct RankLayout {
  struct Node {
    bool Has(uint32_t rank) const { return rank - first_rank < workers; }

    uint64_t id = 0;
    std::string host;
    std::string machine;
    uint32_t first_rank = 0;
    uint32_t workers = 0;
  };

  uint32_t world_size() const {
    return nodes.back().first_rank + nodes.back().workers;
  }
  const Node& NodeOf(uint32_t rank) const;
  // "ranks 2-3 on gpu17"
  std::string Name(const std::function<bool(uint32_t rank)>& included) const;

  std::vector<Node> nodes;  // by node rank; never empty
};

}  // namespace muster

#endif  // LAUNCHER_CORE_MEETING_RANK_LAYOUT_H_
