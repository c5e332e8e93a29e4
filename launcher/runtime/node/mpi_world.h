#ifndef LAUNCHER_RUNTIME_NODE_MPI_WORLD_H_
#define LAUNCHER_RUNTIME_NODE_MPI_WORLD_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "proto/control.pb.h"
#include "proto/pmix.pb.h"

namespace muster {

// Which ranks of an MPI job are where. Nodes learn that from each other when
// their ranks meet in MPI_Init, so a job without MPI sends no such list.
class MpiWorld {
 public:
  // What a node's first rank brings to that meeting.
  static std::string Entry(const proto::Hello& node);

  // Nullopt unless the entries add up to `size` ranks.
  static std::optional<MpiWorld> Of(
      const std::vector<absl::string_view>& entries, uint32_t size);

  // For a process that the others do not join. PMIx's clients take their rank
  // from a variable, so only rank 0 can be a world of one.
  static proto::PmixJob LoneJob(const proto::Hello& node, uint32_t rank,
                                uint32_t size);

  std::vector<uint32_t> NodeSizes() const;
  proto::PmixJob Job(uint32_t own_node) const;

 private:
  struct Node {
    uint32_t workers = 0;
    std::string host;
  };

  std::vector<Node> nodes_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_MPI_WORLD_H_
