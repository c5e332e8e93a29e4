#ifndef LAUNCHER_RUNTIME_FRAMEWORKS_PMI_SERVICE_H_
#define LAUNCHER_RUNTIME_FRAMEWORKS_PMI_SERVICE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster {

// The words of a line of PMI-1, such as `cmd=get kvsname=job key=address`.
using PmiRequest = std::map<std::string, std::string>;

// `line` has no newline. A `value` or `message` takes the rest of it, spaces
// and all. Returns nullopt unless every word is NAME=VALUE.
std::optional<PmiRequest> ParsePmiRequest(absl::string_view line);

// PMI-1 for the workers of one node in one generation. Pure: lines go in, and
// what to do about them comes out. Every node has all the job's keys, as of the
// last barrier.
class PmiService {
 public:
  // At most one is set.
  struct Step {
    std::string reply;
    // The worker waits in a barrier, and brings these puts for all nodes.
    std::optional<std::string> barrier;
    std::optional<int> abort_code;
  };

  // `node_sizes` has the number of workers of each node, and `workers` ours.
  PmiService(std::string job_name, const std::vector<uint32_t>& node_sizes,
             uint32_t workers);

  // Returns InvalidArgument if the line breaks the protocol. The message
  // follows the name of the worker.
  absl::StatusOr<Step> OnLine(uint32_t local_rank, absl::string_view line);

  // Ends a worker's oldest barrier, given what all ranks brought. Returns its
  // reply, or nothing if it was skipped.
  std::string LeaveBarrier(uint32_t local_rank,
                           const std::vector<absl::string_view>& puts);

  // Returns the reply to a worker's barrier ahead of LeaveBarrier, or nothing
  // if it waits in none. Until then it `lacks_puts`, and its gets must wait.
  std::string SkipBarrier(uint32_t local_rank);
  bool lacks_puts(uint32_t local_rank) const {
    return clients_[local_rank].barriers_skipped > 0;
  }

  uint32_t world_size() const { return world_size_; }
  // Between init and finalize.
  bool in_session(uint32_t local_rank) const {
    return clients_[local_rank].in_session;
  }

 private:
  struct Client {
    bool in_session = false;
    bool in_barrier = false;
    bool in_spawn = false;  // whose request has several lines
    bool more_spawns = false;
    std::string spawns_total;
    uint64_t barriers_passed = 0;
    uint64_t barriers_skipped = 0;  // and not yet passed
    std::string puts;               // since its last barrier
  };

  static Step OnSpawnLine(Client& client, absl::string_view line);
  std::optional<std::string> Answer(Client& client, PmiRequest& request);
  std::string Put(Client& client, const std::string& key,
                  const std::string& value);

  const std::string job_name_;
  const uint32_t world_size_;
  std::vector<Client> clients_;
  std::unordered_map<std::string, std::string> values_;
  uint64_t barriers_merged_ = 0;
  size_t bytes_put_ = 0;
};

// Tells MPICH which ranks share a node: "(vector,(0,2,4))" is two nodes of
// four. Empty if it would not fit in a value; MPICH then finds out by itself.
std::string ProcessMapping(const std::vector<uint32_t>& node_sizes);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_FRAMEWORKS_PMI_SERVICE_H_
