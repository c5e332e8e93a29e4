// Aborts, destroys and frees go on in the background, and crash if exit()
// unloads CUDA under them. These thread-safe functions let an exit wait.
#ifndef WORKER_NCCL_CLEANUPS_H_
#define WORKER_NCCL_CLEANUPS_H_

namespace muster::worker {

void BeginGpuCleanup();
void EndGpuCleanup();

// Returns once all have ended, or the latest is a few seconds old. One that
// takes longer is waiting for other ranks, perhaps for hours.
void AwaitGpuCleanups();

}  // namespace muster::worker

#endif  // WORKER_NCCL_CLEANUPS_H_
