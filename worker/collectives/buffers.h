// The collectives on buffers of muster/collectives.h, as operations. Each
// returns InvalidArgument for what is wrong on this rank alone.
#ifndef WORKER_COLLECTIVES_BUFFERS_H_
#define WORKER_COLLECTIVES_BUFFERS_H_

#include "absl/status/statusor.h"
#include "worker/collectives/arguments.h"
#include "worker/collectives/operation.h"

namespace muster::worker {

// reductions.cc
absl::StatusOr<Operation> PlanAllReduce(const muster_buffer* input,
                                        const muster_buffer* output,
                                        muster_op op);
absl::StatusOr<Operation> PlanReduce(const GroupMembers& members,
                                     const muster_buffer* input,
                                     const muster_buffer* output, muster_op op,
                                     int dst);
absl::StatusOr<Operation> PlanReduceScatter(const GroupMembers& members,
                                            BufferList inputs,
                                            const muster_buffer* output,
                                            muster_op op);

// copies.cc
absl::StatusOr<Operation> PlanBroadcast(const GroupMembers& members,
                                        const muster_buffer* buffer, int src);
absl::StatusOr<Operation> PlanScatter(const GroupMembers& members,
                                      BufferList inputs,
                                      const muster_buffer* output, int src);
absl::StatusOr<Operation> PlanGather(const GroupMembers& members,
                                     const muster_buffer* input,
                                     BufferList outputs, int dst);
absl::StatusOr<Operation> PlanAllGather(const GroupMembers& members,
                                        const muster_buffer* input,
                                        BufferList outputs);
absl::StatusOr<Operation> PlanAllToAll(const GroupMembers& members,
                                       BufferList inputs, BufferList outputs);
// A send or a receive. The group has only `src` and `dst`.
absl::StatusOr<Operation> PlanTransfer(const GroupMembers& members,
                                       const muster_buffer* buffer, int src,
                                       int dst);

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_BUFFERS_H_
