// A training loop whose state outlives its process. Include muster/muster.h.
//
// Every rank of the job runs the loop, and a process runs one at a time. It
// needs no muster_init(). Calls on one loop must not overlap. Until the loop is
// freed, it handles SIGTERM.
#ifndef MUSTER_STEPS_H_
#define MUSTER_STEPS_H_

#include "muster/collectives.h"
#include "muster/core.h"

#ifdef __cplusplus
extern "C" {
#endif

// Later versions add fields at the end, and zero is always a field's default.
typedef struct muster_steps_options {
  size_t size;
  // For checkpoints. Required, and the same folder on all nodes.
  const char* folder;
  // Steps between two snapshots. By default, as few as cost 2% of the time.
  int64_t every;
  // Between two checkpoints under `muster run`; by default 5 minutes.
  int64_t checkpoint_interval_ms;
  // How many checkpoints the folder keeps; by default 3.
  int64_t keep;
  // For each wait for the other ranks. By default $MUSTER_TIMEOUT seconds, or
  // else 10 minutes.
  int64_t timeout_ms;
} muster_steps_options;

// One buffer of the state, on the host or a GPU. It must stay where it is.
typedef struct muster_state {
  const char* name;
  muster_buffer buffer;
  // Not zero if all ranks hold the same values, which are then stored once.
  int32_t shared;
} muster_state;

typedef struct muster_steps muster_steps;

// Waits for the other ranks, and fills the buffers with the newest whole state,
// if there is one. The loop has the steps from there up to `total` - 1.
muster_code muster_steps_begin(int64_t total, const muster_state* state,
                               size_t count,
                               const muster_steps_options* options,
                               muster_steps** steps);

// Ends the step before, and gives the next, or -1 once all are done and saved.
// If the job is being stopped, it saves and then calls exit(143).
muster_code muster_steps_next(muster_steps* steps, int64_t* step);

void muster_steps_free(muster_steps* steps);

// The rest is what those three are made of, for state that is no fixed list of
// buffers. A rank's state is up to 8 parts, each a file in the safetensors
// format, with a name of lower-case letters. Parts with equal bytes are stored
// once. A job can be resized only if all ranks have the same part "shared".
//
// Calls with a `wait_ms` return MUSTER_PENDING after that time, and can then be
// repeated; -1 waits for as long as the loop's timeout allows.
typedef struct muster_loop muster_loop;

typedef struct muster_loop_start {
  int64_t step;              // how many steps are done
  int32_t saved_world_size;  // 0 if there is no state to restore
  int32_t rank;
  int32_t world_size;
} muster_loop_start;

typedef enum muster_loop_action {
  MUSTER_LOOP_RUN = 1,       // do the next step
  MUSTER_LOOP_SAVE = 2,      // reserve, fill, commit, and advance again
  MUSTER_LOOP_FINISHED = 3,  // go on after the loop
  MUSTER_LOOP_STOPPED = 4,   // free the loop, and exit with status 143
} muster_loop_action;

// Does not wait.
muster_code muster_loop_open(const muster_steps_options* options,
                             muster_loop** loop);

// Opens a checkpoint without a job, only for muster_loop_await and
// muster_loop_read. `path` is its own folder, or for the newest, the loop's.
muster_code muster_loop_open_checkpoint(const char* path, muster_loop** loop);

// Waits until the job has chosen the step to start from.
muster_code muster_loop_await(muster_loop* loop, int64_t wait_ms,
                              muster_loop_start* start);

// A part that `rank` saved, read-only and valid until the first advance. Other
// ranks' parts can be read after a resize, and without a job. MUSTER_NOT_FOUND
// if the rank saved no such part.
muster_code muster_loop_read(muster_loop* loop, int rank, const char* part,
                             muster_bytes* bytes);

// Call between steps, and before the first. `done` steps are complete, and
// `last` is not zero if no other follows. `done` grows by one after each
// MUSTER_LOOP_RUN.
muster_code muster_loop_advance(muster_loop* loop, int64_t done, int last,
                                int64_t wait_ms, muster_loop_action* action);

// Room for one part, all of which must be written before the commit. If there
// is none yet, it gives NULL: muster skips this snapshot, so
// advance again without a commit.
muster_code muster_loop_reserve(muster_loop* loop, const char* part,
                                size_t size, void** data);

muster_code muster_loop_commit(muster_loop* loop);

void muster_loop_free(muster_loop* loop);

#ifdef __cplusplus
}
#endif

#endif  // MUSTER_STEPS_H_
