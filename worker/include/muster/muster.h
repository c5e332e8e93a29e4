// The C interface of muster's worker library. muster.hpp wraps it for C++.
//
// All ranks of a group make the same collective calls in the same order, with
// the same counts, types, memory and source. A call returns once its result is
// complete on this rank, at its deadline, or when the job fails.
//
// Any thread may call, but a group takes one call at a time. A forked child
// starts outside the job.
#ifndef MUSTER_MUSTER_H_
#define MUSTER_MUSTER_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Later versions may add codes. muster_last_error() has the details.
typedef enum muster_code {
  MUSTER_OK = 0,
  MUSTER_INVALID_ARGUMENT = 1,  // a bad argument or environment variable
  MUSTER_INVALID_STATE = 2,     // not initialized, or the ranks do not fit
  MUSTER_TIMED_OUT = 3,
  MUSTER_ABORTED = 4,      // another rank failed or left, or the job ended
  MUSTER_UNAVAILABLE = 5,  // no job formed; no agent, network, GPU or NCCL
  MUSTER_OUT_OF_MEMORY = 6,
  MUSTER_INTERNAL = 7,
} muster_code;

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

// Where a buffer lies, and so what carries it. A back end connects at its first
// use.
typedef enum muster_memory {
  MUSTER_HOST = 1,  // Gloo
  MUSTER_GPU = 2,   // NCCL, on the GPU that muster_device() names
} muster_memory;

// Contiguous elements, aligned to their size. `data` may be NULL if there are
// none.
typedef struct muster_buffer {
  void* data;
  size_t count;
  muster_dtype dtype;
  muster_memory memory;
} muster_buffer;

// Bytes in host memory.
typedef struct muster_bytes {
  const void* data;
  size_t size;
} muster_bytes;

// The ranks that take part in a collective.
typedef uint64_t muster_group;
#define MUSTER_WORLD UINT64_C(1)

// Passing NULL for options means the defaults. Later versions add fields at the
// end, and zero is always a field's default:
//
//   muster_options options = {.size = sizeof options, .timeout_ms = 5000};
typedef struct muster_options {
  size_t size;
  // By default $MUSTER_TIMEOUT seconds, or else 10 minutes.
  int64_t timeout_ms;
  // A call on GPU buffers starts after the work already on this cudaStream_t,
  // by default the legacy default stream.
  void* stream;
} muster_options;

// The library's version, such as "1.2.3".
const char* muster_version(void);

// Describes this thread's latest failed call. Valid until its next one.
const char* muster_last_error(void);

// Joins the job that the environment describes, and returns once it has formed.
muster_code muster_init(const muster_options* options);

// Leaves the job in good order; muster_init() then works again. Waits at most
// 10 seconds for NCCL, unless `options` says otherwise. Exiting with status 0
// implies this call. Does nothing outside a job.
muster_code muster_finalize(const muster_options* options);

// Leaves the job as a rank that has failed, without waiting for any other.
muster_code muster_abandon(void);

// This process's place in the job, or -1 outside one. Ranks count from 0, and
// generations from 1.
int muster_rank(void);
int muster_world_size(void);
int muster_local_rank(void);
int muster_local_world_size(void);
int muster_generation(void);

// This rank's GPU, as an argument for cudaSetDevice(). Loads the CUDA runtime;
// MUSTER_UNAVAILABLE if there is no GPU for this rank. A call on GPU buffers
// makes it the calling thread's current device.
muster_code muster_device(int* device);

// Returns once every rank has called it. Uses no back end and waits for no GPU.
muster_code muster_barrier(muster_group group, const muster_options* options);

// Combines all ranks' inputs, element by element, into every rank's output. The
// two are the same buffer or do not overlap.
muster_code muster_all_reduce(muster_group group, const muster_buffer* input,
                              const muster_buffer* output, muster_op op,
                              const muster_options* options);

// Copies the buffer of rank `src` into that of every other rank.
muster_code muster_broadcast(muster_group group, const muster_buffer* buffer,
                             int src, const muster_options* options);

// Cuts the input of rank `src` into one part per rank, each as long as
// `output`, and gives the i-th rank the i-th part. Other ranks' inputs are
// ignored and may be NULL. Input and output may overlap.
muster_code muster_scatter(muster_group group, const muster_buffer* input,
                           const muster_buffer* output, int src,
                           const muster_options* options);

// Gives the i-th rank objects[i] of rank `src`, at its exact size. Other ranks'
// objects are ignored. They travel through `via` memory, but start and end on
// the host. Release `result` with muster_bytes_free().
//
// If the source does not pass one object per rank, every rank gets
// MUSTER_INVALID_ARGUMENT and the group stays usable.
muster_code muster_scatter_object(muster_group group,
                                  const muster_bytes* objects, size_t count,
                                  muster_bytes* result, int src,
                                  muster_memory via,
                                  const muster_options* options);

// Releases bytes that the library returned, and empties `bytes`.
void muster_bytes_free(muster_bytes* bytes);

#ifdef __cplusplus
}
#endif

#endif  // MUSTER_MUSTER_H_
