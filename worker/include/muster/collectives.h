// Groups, and the collectives on buffers and objects. Include muster/muster.h.
//
// All ranks of a group make the same calls on it in the same order, with counts
// and types that fit, and the same memory, source and destination. `src` and
// `dst` are ranks of the job. "The i-th rank" counts within the group.
//
// A group's calls on host memory run in the order in which they were made. So
// do all of a process's collectives on GPU memory, whatever their group, and
// ranks that share several groups must agree on that order.
#ifndef MUSTER_COLLECTIVES_H_
#define MUSTER_COLLECTIVES_H_

#include <stddef.h>
#include <stdint.h>

#include "muster/core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum muster_dtype {
  MUSTER_FLOAT16 = 1,
  MUSTER_BFLOAT16 = 2,
  MUSTER_FLOAT32 = 3,
  MUSTER_FLOAT64 = 4,
  MUSTER_INT8 = 5,
  MUSTER_UINT8 = 6,
  MUSTER_INT32 = 7,
  MUSTER_INT64 = 8,
  MUSTER_BOOL = 9,  // one byte, 0 or 1
} muster_dtype;

// Integers wrap around, and their average is rounded toward zero. For bool, sum
// and max are "or", product and min are "and", and there is no average.
typedef enum muster_op {
  MUSTER_SUM = 1,
  MUSTER_AVERAGE = 2,
  MUSTER_PRODUCT = 3,
  MUSTER_MIN = 4,
  MUSTER_MAX = 5,
} muster_op;

// Where a buffer lies, and so what carries it. A back end connects a group at
// its first use.
typedef enum muster_memory {
  MUSTER_HOST = 1,  // Gloo
  MUSTER_GPU = 2,   // NCCL, on the GPU that muster_device() names
} muster_memory;

// Contiguous elements, aligned to their size. `data` may be NULL if there are
// none. All buffers of a call have the same type and memory.
typedef struct muster_buffer {
  void* data;
  size_t count;
  muster_dtype dtype;
  muster_memory memory;
} muster_buffer;

// The ranks that take part in a collective. Valid until finalize; never 0.
typedef uint64_t muster_group;
#define MUSTER_WORLD UINT64_C(1)

// Makes a group of these ranks, in ascending order. Waits for nobody. Every
// member must call it; any other rank may, and can then only inspect and free
// the group.
muster_code muster_group_new(const int* ranks, size_t count,
                             muster_group* group);

// All ranks of `parent` call it. Those of one color form a group, ordered by
// key and then as in `parent`. A negative color joins none, and gets 0.
muster_code muster_group_split(muster_group parent, int color, int key,
                               muster_group* group,
                               const muster_options* options);

// The number of ranks, and this rank's position among them. Each is -1 if there
// is no such group, and the second also if this rank is not a member.
int muster_group_size(muster_group group);
int muster_group_rank(muster_group group);

// Writes the job's rank of each member, in the group's order. `count` must be
// the group's size.
muster_code muster_group_ranks(muster_group group, int* ranks, size_t count);

// Releases the group's connections, after the calls that are under way. It
// waits for those on the host, but not for those on the GPU.
muster_code muster_group_free(muster_group group,
                              const muster_options* options);

// Returns once every rank has called it. Uses no back end and waits for no GPU.
muster_code muster_barrier(muster_group group, const muster_options* options);

// Combines all ranks' inputs, element by element, into every rank's output. The
// two are the same buffer or do not overlap.
muster_code muster_all_reduce(muster_group group, const muster_buffer* input,
                              const muster_buffer* output, muster_op op,
                              const muster_options* options);

// The same for rank `dst` alone. Other ranks' outputs are ignored.
muster_code muster_reduce(muster_group group, const muster_buffer* input,
                          const muster_buffer* output, muster_op op, int dst,
                          const muster_options* options);

// Copies the buffer of rank `src` into that of every other rank.
muster_code muster_broadcast(muster_group group, const muster_buffer* buffer,
                             int src, const muster_options* options);

// In the next five calls, `inputs` and `outputs` are parts, one for each rank:
// either that many buffers, whose counts may differ, or one buffer that is cut
// into equal parts. Inputs may overlap outputs.
//
// Scatter and gather always make sure that the ranks agree: a bad argument or a
// count that does not fit fails all of them, and the group stays usable.

// Gives the i-th rank the i-th part of rank `src`. Other ranks' inputs are
// ignored.
muster_code muster_scatter(muster_group group, const muster_buffer* inputs,
                           size_t count, const muster_buffer* output, int src,
                           const muster_options* options);

// Copies the i-th rank's input to the i-th part of rank `dst`. Other ranks'
// outputs are ignored.
muster_code muster_gather(muster_group group, const muster_buffer* input,
                          const muster_buffer* outputs, size_t count, int dst,
                          const muster_options* options);

// Copies the i-th rank's input to the i-th part of every rank.
muster_code muster_all_gather(muster_group group, const muster_buffer* input,
                              const muster_buffer* outputs, size_t count,
                              const muster_options* options);

// Combines the i-th parts of all ranks into the i-th rank's output.
muster_code muster_reduce_scatter(muster_group group,
                                  const muster_buffer* inputs, size_t count,
                                  const muster_buffer* output, muster_op op,
                                  const muster_options* options);

// Copies the j-th input of the i-th rank to the i-th output of the j-th rank.
muster_code muster_all_to_all(muster_group group, const muster_buffer* inputs,
                              size_t input_count, const muster_buffer* outputs,
                              size_t output_count,
                              const muster_options* options);

// A transfer between two different ranks; no other takes part. Transfers from
// one rank to another arrive in order, and a send may wait for its receive.
//
// Asynchronous transfers with different peers or directions run side by side.
// On the GPU they keep their place among the collectives, and their order where
// one writes memory that the other uses.
muster_code muster_send(const muster_buffer* input, int dst,
                        const muster_options* options);
muster_code muster_receive(const muster_buffer* output, int src,
                           const muster_options* options);

// Objects are bytes whose size only their sender knows. They travel through
// `via` memory, but start and end on the host. Release each result with
// muster_bytes_free(); a failed call leaves none.
//
// A sender's bad argument or refusal gives every rank MUSTER_INVALID_ARGUMENT,
// and the group stays usable.

// Gives the i-th rank objects[i] of rank `src`. Other ranks' are ignored.
muster_code muster_scatter_object(muster_group group,
                                  const muster_bytes* objects, size_t count,
                                  muster_bytes* result, int src,
                                  muster_memory via,
                                  const muster_options* options);

// Gives every rank the object of rank `src`. Other ranks' are ignored. Where no
// copy is wanted, on `src`, `result` may be NULL.
muster_code muster_broadcast_object(muster_group group,
                                    const muster_bytes* object,
                                    muster_bytes* result, int src,
                                    muster_memory via,
                                    const muster_options* options);

// Sets results[i] of rank `dst` to the i-th rank's object. `count` must be the
// group's size there; other ranks' results are ignored.
muster_code muster_gather_object(muster_group group, const muster_bytes* object,
                                 muster_bytes* results, size_t count, int dst,
                                 muster_memory via,
                                 const muster_options* options);

// The same for every rank.
muster_code muster_all_gather_object(muster_group group,
                                     const muster_bytes* object,
                                     muster_bytes* results, size_t count,
                                     muster_memory via,
                                     const muster_options* options);

#ifdef __cplusplus
}
#endif

#endif  // MUSTER_COLLECTIVES_H_
