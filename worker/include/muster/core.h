// What every part of muster's C interface shares: errors, options, calls that
// are under way, and the process's place in its job. Include muster/muster.h.
//
// A call returns once its result is complete on this rank, at its deadline, or
// when the job fails. Any thread may call. A forked child starts outside the
// job.
#ifndef MUSTER_CORE_H_
#define MUSTER_CORE_H_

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
  MUSTER_ABORTED = 4,        // a rank failed or left, or the call was cancelled
  MUSTER_UNAVAILABLE = 5,    // no job formed; no agent, network, GPU or NCCL
  MUSTER_OUT_OF_MEMORY = 6,  // or a limit or quota was reached
  MUSTER_INTERNAL = 7,
  MUSTER_NOT_FOUND = 8,
  MUSTER_ALREADY_EXISTS = 9,
  MUSTER_PENDING = 10,  // no failure: the work is still under way
} muster_code;

// Bytes in host memory.
typedef struct muster_bytes {
  const void* data;
  size_t size;
} muster_bytes;

// A call that is under way; see muster_options.work.
typedef struct muster_work muster_work;

typedef enum muster_codec {
  MUSTER_UNCOMPRESSED = 0,
  MUSTER_ZSTD = 1,
  MUSTER_LZ4 = 2,
} muster_codec;

typedef enum muster_lifetime {
  MUSTER_FOR_GENERATION = 0,
  MUSTER_FOR_JOB = 1,
} muster_lifetime;

// Passing NULL for options means the defaults. Later versions add fields at the
// end, and zero is always a field's default:
//
//   muster_options options = {.size = sizeof options, .timeout_ms = 5000};
typedef struct muster_options {
  size_t size;
  // From the moment of the call. By default $MUSTER_TIMEOUT seconds, or else 10
  // minutes.
  int64_t timeout_ms;
  // A call on GPU buffers starts after the work already on this cudaStream_t,
  // by default the legacy default stream. It is refused while that stream
  // captures a graph.
  void* stream;
  // If set, the call is asynchronous: unless it fails at once, it stores a
  // handle here and returns. Data, and the places for results, must stay valid
  // and untouched until the work has ended. Keys, and the structs and arrays
  // that describe inputs and buffers, are copied.
  muster_work** work;

  // Says why this rank cannot give its input. The collective then fails with
  // that text as it does for a bad argument.
  const char* refusal;
  // If not zero on all ranks, the collective first makes sure that they agree.
  int32_t check;

  // A muster_codec, for the objects that this rank sends.
  int32_t codec;
  // The largest object to send or accept, before compression; by default
  // 16 GiB.
  uint64_t max_object_bytes;

  // A muster_lifetime, for what the call writes to the store.
  int64_t lifetime;
} muster_options;

// The library's version, such as "1.2.3".
const char* muster_version(void);

// Describes this thread's latest failed call. Valid until its next failed call.
const char* muster_last_error(void);

// Releases bytes that the library returned, and empties `bytes`.
void muster_bytes_free(muster_bytes* bytes);

// Joins the job that the environment describes, and returns once it has formed.
muster_code muster_init(const muster_options* options);

// Leaves the job in good order; muster_init() then works again. Waits at most
// 10 seconds, unless `options` says otherwise, for calls that are under way. If
// it had to cancel one, it returns MUSTER_TIMED_OUT, and has left all the same.
// Exiting with status 0 implies this call. Does nothing outside a job.
//
// If NCCL may still hold data that this rank has sent, it also waits until that
// has been received and the node's other ranks have left, or the job has
// failed. Only a timeout in `options` bounds that wait, and leaves the rest to
// the exit.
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

// The address or name at which other nodes reach this one, or "" outside a job.
// Valid until this thread calls it again.
const char* muster_address(void);

// This rank's GPU, as an argument for cudaSetDevice(). Loads the CUDA runtime;
// MUSTER_UNAVAILABLE if there is no GPU for this rank. A call on GPU buffers
// makes it the calling thread's current device.
muster_code muster_device(int* device);

// Makes that GPU the calling thread's current device.
muster_code muster_select_device(void);

// A sign of life for `muster run --hang-timeout`. Needs no init, and does
// nothing without that launcher.
muster_code muster_heartbeat(void);

// Waits for the work to end, and returns the call's result; it may be called
// repeatedly. Returns MUSTER_PENDING after `timeout_ms`; 0 only polls, and -1
// waits for as long as the call's own deadline allows.
muster_code muster_work_wait(muster_work* work, int64_t timeout_ms);

// As muster_work_wait, but for a call on GPU buffers it is enough that NCCL has
// started: what is put on the cudaStream_t from then on runs after the call.
// MUSTER_OK proves nothing about the outputs until muster_work_wait agrees.
muster_code muster_work_order_stream(muster_work* work, void* stream,
                                     int64_t timeout_ms);

// Milliseconds until the call's deadline, and 0 after it.
int64_t muster_work_time_left_ms(const muster_work* work);

// Releases the handle. Work that has not ended is cancelled first, which for a
// collective counts as a failure; the call then touches no memory of yours.
void muster_work_free(muster_work* work);

#ifdef __cplusplus
}
#endif

#endif  // MUSTER_CORE_H_
