// The wire format of an object: a header, then its bytes, perhaps compressed.
#ifndef WORKER_COLLECTIVES_PACKED_OBJECT_H_
#define WORKER_COLLECTIVES_PACKED_OBJECT_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "worker/core/backend.h"
#include "worker/core/blob.h"

namespace muster::worker {

// Goes ahead of each object.
struct ObjectHeader {
  uint64_t size = 0;
  uint64_t packed_size = 0;
  uint32_t codec = MUSTER_UNCOMPRESSED;
  // Not zero if the payload is an error message in place of the object.
  uint32_t refused = 0;
};

struct PackedObject {
  ObjectHeader header;
  ConstBytes payload;  // the object itself, or `storage`
  Blob storage;
};

// Leaves an object as it is if compression would not make it smaller.
absl::StatusOr<PackedObject> Pack(ConstBytes object, muster_codec codec,
                                  const Call& call);

// Allocates memory for the payload that follows `header`. Fails if the object
// is above `limit`.
absl::StatusOr<Blob> AllocatePayload(const ObjectHeader& header,
                                     uint64_t limit);

// Decompresses, if need be. Never produces more bytes than the header says.
absl::StatusOr<Blob> Unpack(const ObjectHeader& header, Blob payload,
                            const Call& call);

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_PACKED_OBJECT_H_
