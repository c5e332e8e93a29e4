#include "worker/nccl/cleanups.h"

#include <unistd.h>

#include <atomic>

#include "worker/core/polling.h"

namespace muster::worker {
namespace {

// NCCL 2.28 takes up to a second to abort, once the node's ranks all do.
constexpr std::chrono::seconds kLongestCleanup(3);

std::atomic<int> running;
std::atomic<Clock::time_point> latest_start;
// A forked child inherits the count, but not the threads.
std::atomic<pid_t> owner;

}  // namespace

void BeginGpuCleanup() {
  owner = getpid();
  latest_start = Clock::now();
  ++running;
}

void EndGpuCleanup() { --running; }

void AwaitGpuCleanups() {
  const Clock::time_point start = Clock::now();
  while (running > 0 && owner == getpid() &&
         Clock::now() < latest_start.load() + kLongestCleanup) {
    Pause(start);
  }
}

}  // namespace muster::worker
