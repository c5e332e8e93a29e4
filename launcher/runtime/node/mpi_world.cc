#include "launcher/runtime/node/mpi_world.h"

#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "launcher/runtime/frameworks/mpi.h"

namespace muster {

std::string MpiWorld::Entry(const proto::Hello& node) {
  return absl::StrCat(node.workers(), "\n", MpiHostName(node.host()));
}

std::optional<MpiWorld> MpiWorld::Of(
    const std::vector<absl::string_view>& entries, uint32_t size) {
  MpiWorld world;
  uint64_t ranks = 0;
  for (const absl::string_view entry : entries) {
    const std::vector<std::string> fields = absl::StrSplit(entry, '\n');
    uint32_t workers = 0;
    if (fields.size() != 2 || !absl::SimpleAtoi(fields[0], &workers)) {
      return std::nullopt;
    }
    world.nodes_.push_back({workers, fields[1]});
    ranks += workers;
  }
  if (ranks != size) return std::nullopt;
  return world;
}

proto::PmixJob MpiWorld::LoneJob(const proto::Hello& node, uint32_t rank,
                                 uint32_t size) {
  proto::PmixJob job;
  proto::PmixJob::Host& own = *job.add_hosts();
  own.set_name(MpiHostName(node.host()));
  own.add_ranks(rank);
  if (rank == 0) return job;
  job.set_others_absent(true);
  proto::PmixJob::Host& absent = *job.add_hosts();
  absent.set_name("not-in-MPI_Init");
  for (uint32_t other = 0; other < size; ++other) {
    if (other != rank) absent.add_ranks(other);
  }
  return job;
}

std::vector<uint32_t> MpiWorld::NodeSizes() const {
  std::vector<uint32_t> sizes;
  sizes.reserve(nodes_.size());
  for (const Node& node : nodes_) sizes.push_back(node.workers);
  return sizes;
}

// A client finds its neighbours by its host's name, so no other may have that.
proto::PmixJob MpiWorld::Job(uint32_t own_node) const {
  proto::PmixJob job;
  job.set_own_host(own_node);
  std::set<std::string> names = {nodes_.at(own_node).host};
  uint32_t rank = 0;
  for (uint32_t i = 0; i < nodes_.size(); ++i) {
    const Node& node = nodes_[i];
    proto::PmixJob::Host& host = *job.add_hosts();
    host.set_name(i == own_node || names.insert(node.host).second
                      ? node.host
                      : absl::StrCat(node.host, "+", i));
    for (uint32_t n = 0; n < node.workers; ++n) host.add_ranks(rank++);
  }
  return job;
}

}  // namespace muster
