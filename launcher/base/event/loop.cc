#include "launcher/base/event/loop.h"

#include <uv.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "launcher/base/event/exhaustion.h"
#include "launcher/base/event/logging.h"

namespace muster {
namespace {

void Require(int error) {
  if (error != 0) ExitIfExhausted();
  CHECK_EQ(error, 0) << uv_strerror(error);
}

// libuv needs a handle's memory until the loop's next turn.
template <typename Handle>
void CloseAndDelete(Handle* handle) {
  uv_close(reinterpret_cast<uv_handle_t*>(&handle->uv),
           [](uv_handle_t* uv) { delete static_cast<Handle*>(uv->data); });
}

}  // namespace

absl::Time MonotonicNow() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return absl::TimeFromTimespec(now);
}

Loop::Loop()
    : loop_(std::make_unique<uv_loop_t>()),
      wakeup_(std::make_unique<uv_async_t>()),
      before_wait_(std::make_unique<uv_prepare_t>()) {
  Require(uv_loop_init(loop_.get()));
  wakeup_->data = this;
  const uv_async_cb run_posted = [](uv_async_t* wakeup) {
    static_cast<Loop*>(wakeup->data)->RunPosted();
  };
  Require(uv_async_init(loop_.get(), wakeup_.get(), run_posted));
  before_wait_->data = this;
  uv_prepare_init(loop_.get(), before_wait_.get());
  uv_prepare_start(before_wait_.get(), [](uv_prepare_t* handle) {
    static_cast<Loop*>(handle->data)->RunDeferred();
  });
}

Loop::~Loop() {
  posted_.clear();
  deferred_.clear();
  uv_close(reinterpret_cast<uv_handle_t*>(before_wait_.get()), nullptr);
  uv_close(reinterpret_cast<uv_handle_t*>(wakeup_.get()), nullptr);
  // Twice, since a Stop that was called outside Run ends the first uv_run
  // early.
  for (int i = 0; i < 2; ++i) uv_run(loop_.get(), UV_RUN_NOWAIT);
  uv_loop_close(loop_.get());
}

void Loop::Run() { uv_run(loop_.get(), UV_RUN_DEFAULT); }

void Loop::Stop() { uv_stop(loop_.get()); }

void Loop::Post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  posted_.push_back(std::move(task));
  uv_async_send(wakeup_.get());
}

void Loop::RunPosted() {
  std::vector<std::function<void()>> tasks;
  {
    const std::lock_guard lock(mutex_);
    tasks.swap(posted_);
  }
  for (const auto& task : tasks) {
    RunDeferred();
    task();
  }
  RunDeferred();
}

void Loop::Defer(std::function<void()> task) {
  deferred_.push_back(std::move(task));
}

void Loop::RunDeferred() {
  while (!deferred_.empty()) {
    for (const auto& task : std::exchange(deferred_, {})) task();
  }
}

struct FdWatch::Handle {
  static void OnPoll(uv_poll_t* uv, int status, int events) {
    auto* handle = static_cast<Handle*>(uv->data);
    if (status < 0) {
      // libuv stops a watch on an error, but there may be more to read.
      events = handle->wanted;
      uv_poll_start(uv, events, OnPoll);
    }
    handle->on_ready({.read = (events & UV_READABLE) != 0,
                      .write = (events & UV_WRITABLE) != 0});
  }

  uv_poll_t uv{};
  std::function<void(Events)> on_ready;
  int wanted = 0;
};

FdWatch::FdWatch(Loop& loop, int fd, std::function<void(Events)> on_ready)
    : handle_(new Handle{.on_ready = std::move(on_ready)}) {
  Require(uv_poll_init(loop.loop_.get(), &handle_->uv, fd));
  handle_->uv.data = handle_;
  WaitFor({.read = true});
}

FdWatch::~FdWatch() { CloseAndDelete(handle_); }

void FdWatch::WaitFor(Events events) {
  const int wanted =
      (events.read ? UV_READABLE : 0) | (events.write ? UV_WRITABLE : 0);
  if (std::exchange(handle_->wanted, wanted) == wanted) return;
  uv_poll_start(&handle_->uv, wanted, Handle::OnPoll);
}

struct Timer::Handle {
  void Arm() {
    uv_update_time(uv.loop);
    const absl::Duration left =
        absl::Ceil(deadline - MonotonicNow(), absl::Milliseconds(1));
    const uv_timer_cb on_timer = [](uv_timer_t* timer) {
      static_cast<Handle*>(timer->data)->Fire();
    };
    // Never 0: libuv would run a timer that restarts itself without end.
    uv_timer_start(&uv, on_timer,
                   std::max<int64_t>(absl::ToInt64Milliseconds(left), 1), 0);
  }

  void Fire() {
    // libuv's clock is coarser than ours.
    if (MonotonicNow() < deadline) return Arm();
    deadline = absl::InfiniteFuture();
    on_expiry();
  }

  uv_timer_t uv{};
  std::function<void()> on_expiry;
  absl::Time deadline = absl::InfiniteFuture();
};

Timer::Timer(Loop& loop, std::function<void()> on_expiry)
    : handle_(new Handle{.on_expiry = std::move(on_expiry)}) {
  uv_timer_init(loop.loop_.get(), &handle_->uv);
  handle_->uv.data = handle_;
}

Timer::~Timer() { CloseAndDelete(handle_); }

void Timer::StartAt(absl::Time deadline) {
  if (std::exchange(handle_->deadline, deadline) == deadline) return;
  if (active()) {
    handle_->Arm();
  } else {
    uv_timer_stop(&handle_->uv);
  }
}

bool Timer::active() const {
  return handle_->deadline != absl::InfiniteFuture();
}

}  // namespace muster
