// libuv's event loop, with handles that unregister when they are destroyed.
// A callback may destroy any handle, its own included. Only Loop::Post may be
// called from another thread.
#ifndef LAUNCHER_BASE_EVENT_LOOP_H_
#define LAUNCHER_BASE_EVENT_LOOP_H_

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/time/time.h"

struct uv_async_s;
struct uv_loop_s;
struct uv_prepare_s;

namespace muster {

// The machine's monotonic clock, which all its processes share.
absl::Time MonotonicNow();

// Must outlive its handles.
class Loop {
 public:
  Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  // Dispatches events until Stop.
  void Run();
  void Stop();

  // Runs `task` on the loop, after the current callback. Keeps the order.
  void Post(std::function<void()> task);
  // The same, but ahead of all that is posted, and only from the loop's thread.
  void Defer(std::function<void()> task);

 private:
  friend class FdWatch;
  friend class Timer;

  void RunPosted();
  void RunDeferred();

  std::unique_ptr<uv_loop_s> loop_;
  std::unique_ptr<uv_async_s> wakeup_;
  std::unique_ptr<uv_prepare_s> before_wait_;
  std::vector<std::function<void()>> deferred_;
  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
};

// Calls back for as long as a descriptor is ready. An error or a hang-up counts
// as ready: the next read or write tells which. Makes the descriptor
// non-blocking, and must be destroyed before it is closed. A descriptor can
// have only one watch.
class FdWatch {
 public:
  struct Events {
    bool read = false;
    bool write = false;
  };

  // Starts out waiting to read.
  FdWatch(Loop& loop, int fd, std::function<void(Events)> on_ready);
  FdWatch(const FdWatch&) = delete;
  FdWatch& operator=(const FdWatch&) = delete;
  ~FdWatch();

  void WaitFor(Events events);

 private:
  struct Handle;
  Handle* handle_;
};

// Calls back once per Start, never early.
class Timer {
 public:
  Timer(Loop& loop, std::function<void()> on_expiry);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  // Each replaces the earlier deadline. An infinite one cancels.
  void StartAt(absl::Time deadline);
  void Start(absl::Duration delay) { StartAt(MonotonicNow() + delay); }
  void Cancel() { StartAt(absl::InfiniteFuture()); }

  bool active() const;

 private:
  struct Handle;
  Handle* handle_;
};

}  // namespace muster

#endif  // LAUNCHER_BASE_EVENT_LOOP_H_
