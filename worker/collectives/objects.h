// The collectives on objects of muster/collectives.h, as operations. Each
// returns InvalidArgument for a receiver's bad argument. A sender with a bad
// argument sends the error to all ranks, in place of its object.
#ifndef WORKER_COLLECTIVES_OBJECTS_H_
#define WORKER_COLLECTIVES_OBJECTS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "worker/collectives/operation.h"

namespace muster::worker {

struct ObjectSettings {
  muster_memory via = MUSTER_HOST;
  muster_codec codec = MUSTER_UNCOMPRESSED;
  uint64_t limit = 0;
  std::string refusal;
};

absl::StatusOr<Operation> PlanScatterObject(
    const GroupMembers& members, std::span<const muster_bytes> objects,
    muster_bytes* result, int src, const ObjectSettings& settings);

absl::StatusOr<Operation> PlanBroadcastObject(const GroupMembers& members,
                                              const muster_bytes* object,
                                              muster_bytes* result, int src,
                                              const ObjectSettings& settings);

// Without `dst`, to every rank.
absl::StatusOr<Operation> PlanGatherObject(const GroupMembers& members,
                                           const muster_bytes* object,
                                           std::span<muster_bytes> results,
                                           std::optional<int> dst,
                                           const ObjectSettings& settings);

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_OBJECTS_H_
