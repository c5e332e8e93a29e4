// Checks of the collectives' arguments. Each error is InvalidArgument.
#ifndef WORKER_COLLECTIVES_ARGUMENTS_H_
#define WORKER_COLLECTIVES_ARGUMENTS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/core/backend.h"
#include "worker/core/group_members.h"

namespace muster::worker {

// An array of buffers, as the caller passed it.
struct BufferList {
  const muster_buffer* buffers = nullptr;
  size_t count = 0;
};

absl::Status CheckMemoryKind(muster_memory memory);

// The position of `rank` in the group. `role`, such as "source", names the
// argument in the error.
absl::StatusOr<int> PositionOf(const GroupMembers& members, int rank,
                               const char* role);

// "the host" or "the GPU".
const char* NameOf(muster_memory memory);

// Reads the buffers of one call, which must share a type and a memory.
class BufferReader {
 public:
  absl::StatusOr<Bytes> Read(const muster_buffer* buffer, const char* name);
  // One part for each of `group_size` ranks.
  absl::StatusOr<std::vector<Bytes>> ReadParts(BufferList list, int group_size,
                                               const char* name);

  // The methods below require that a buffer has been read.
  absl::StatusOr<Reduction> ReadOp(muster_op op) const;
  size_t Count(ConstBytes bytes) const;
  // "float32 on the host"
  std::string Kind() const;
  // What has been read.
  const std::vector<ConstBytes>& all() const { return all_; }

 private:
  muster_buffer first_ = {};
  std::vector<ConstBytes> all_;
};

// Requires an op that ReadOp accepts.
const char* NameOf(muster_op op);
// Requires a type that Read accepts.
const char* NameOf(muster_dtype type);

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_ARGUMENTS_H_
