// muster/steps.h
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <system_error>
#include <utility>

#include "common/status_macros.h"
#include "muster/muster.h"
#include "worker/calls.h"
#include "worker/steps/loop.h"
#include "worker/steps/named_buffers.h"

// It has one of the two.
struct muster_loop {
  std::unique_ptr<muster::worker::Loop> loop;
  std::unique_ptr<muster::worker::SavedState> checkpoint;
  pid_t process = getpid();
};

struct muster_steps {
  muster_loop handle;
  muster::worker::NamedBuffers buffers;
  int64_t total = 0;
  int64_t done = 0;
};

namespace muster::worker {
namespace {

constexpr int64_t kDefaultKeep = 3;
constexpr Milliseconds kDefaultCheckpointInterval = std::chrono::minutes(5);

absl::StatusOr<LoopSettings> ReadSettings(const muster_steps_options* given) {
  muster_steps_options options = {};
  if (given != nullptr) {
    RETURN_IF_ERROR(CopyOptions("muster_steps_options", given,
                                offsetof(muster_steps_options, every), &options,
                                sizeof options));
  }
  if (options.folder == nullptr || *options.folder == '\0')
    return Invalid("The loop has no folder. Name one for its checkpoints.");
  if (std::min({options.every, options.checkpoint_interval_ms, options.keep,
                options.timeout_ms}) < 0) {
    return Invalid("No option of a loop may be negative.");
  }
  LoopSettings settings{.environment = CurrentEnvironment()};
  ASSIGN_OR_RETURN(settings.timeout, DefaultTimeout(settings.environment));
  if (options.timeout_ms > 0)
    settings.timeout = Milliseconds(options.timeout_ms);
  // The agent has another working folder, and the program may change its own.
  std::filesystem::path folder = std::filesystem::absolute(options.folder);
  if (!folder.has_filename()) folder = folder.parent_path();
  settings.options.set_folder(folder);
  settings.options.set_every(options.every);
  const Milliseconds interval =
      options.checkpoint_interval_ms > 0
          ? std::min(Milliseconds(options.checkpoint_interval_ms),
                     kLongestTimeout)
          : kDefaultCheckpointInterval;
  settings.options.set_checkpoint_interval_us(interval.count() * 1000);
  settings.options.set_keep(
      std::min<int64_t>(options.keep > 0 ? options.keep : kDefaultKeep,
                        std::numeric_limits<uint32_t>::max()));
  return settings;
}

absl::StatusOr<std::unique_ptr<Loop>> Open(const muster_steps_options* given) {
  ASSIGN_OR_RETURN(LoopSettings settings, ReadSettings(given));
  return Loop::Open(std::move(settings));
}

absl::StatusOr<Loop*> RunningLoop(muster_loop* handle) {
  if (handle == nullptr || handle->loop == nullptr)
    return Invalid("The loop is NULL, has ended, or is only a checkpoint.");
  if (handle->process == getpid()) return handle->loop.get();
  return absl::FailedPreconditionError(
      "The loop belongs to the process from which this one was forked.");
}

// `wait` is given the time at which it must return.
template <typename Result, typename Wait>
muster_code Poll(const char* call, muster_loop* handle, int64_t wait_ms,
                 Result* result, Wait wait) {
  bool pending = false;
  const muster_code code = Guarded(call, [&] {
    if (result == nullptr) return Invalid("The place for the result is NULL.");
    ASSIGN_OR_RETURN(Loop * loop, RunningLoop(handle));
    ASSIGN_OR_RETURN(
        const std::optional<Result> given,
        wait(*loop, wait_ms < 0 ? Clock::time_point::max()
                                : Deadline(Milliseconds(wait_ms)).time()));
    pending = !given;
    if (given) *result = *given;
    return absl::OkStatus();
  });
  return pending ? MUSTER_PENDING : code;
}

absl::StatusOr<int64_t> NextStep(muster_steps& steps) {
  while (true) {
    ASSIGN_OR_RETURN(Loop * loop, RunningLoop(&steps.handle));
    ASSIGN_OR_RETURN(const std::optional<muster_loop_action> action,
                     loop->Advance(steps.done, steps.done >= steps.total,
                                   Clock::time_point::max()));
    if (action == MUSTER_LOOP_RUN) return steps.done++;
    if (action == MUSTER_LOOP_SAVE) {
      RETURN_IF_ERROR(steps.buffers.Save(*loop));
      continue;
    }
    steps.handle.loop.reset();
    if (action == MUSTER_LOOP_STOPPED) std::exit(128 + SIGTERM);
    return -1;
  }
}

}  // namespace

// C linkage ignores the namespace.
extern "C" {

muster_code muster_steps_begin(int64_t total, const muster_state* state,
                               size_t count,
                               const muster_steps_options* options,
                               muster_steps** steps) {
  return Guarded(__func__, [&] {
    if (steps == nullptr || (state == nullptr && count > 0))
      return Invalid("The state or the place for the loop is NULL.");
    *steps = nullptr;
    if (total < 0)
      return Invalid("The total is %d, but must not be negative.", total);
    auto made = std::make_unique<muster_steps>();
    ASSIGN_OR_RETURN(made->buffers, NamedBuffers::From({state, count}));
    ASSIGN_OR_RETURN(made->handle.loop, Open(options));
    Loop& loop = *made->handle.loop;
    ASSIGN_OR_RETURN(const auto awaited, loop.Await(Clock::time_point::max()));
    const muster_loop_start start = awaited.value_or(muster_loop_start());
    if (SavedState* saved = loop.saved()) {
      RETURN_IF_ERROR(
          made->buffers.Restore(*saved, start.rank % start.saved_world_size));
    }
    made->total = total;
    made->done = start.step;
    *steps = made.release();
    return absl::OkStatus();
  });
}

muster_code muster_steps_next(muster_steps* steps, int64_t* step) {
  return Guarded(__func__, [&] {
    if (steps == nullptr || step == nullptr)
      return Invalid("The loop or the place for the step is NULL.");
    *step = -1;
    ASSIGN_OR_RETURN(*step, NextStep(*steps));
    return absl::OkStatus();
  });
}

void muster_steps_free(muster_steps* steps) {
  // A forked child has none of the loop's threads.
  if (steps != nullptr && steps->handle.process == getpid()) delete steps;
}

muster_code muster_loop_open(const muster_steps_options* options,
                             muster_loop** loop) {
  return Guarded(__func__, [&] {
    if (loop == nullptr) return Invalid("The place for the loop is NULL.");
    *loop = nullptr;
    ASSIGN_OR_RETURN(auto opened, Open(options));
    *loop = new muster_loop{.loop = std::move(opened)};
    return absl::OkStatus();
  });
}

muster_code muster_loop_open_checkpoint(const char* path, muster_loop** loop) {
  return Guarded(__func__, [&] {
    if (path == nullptr || loop == nullptr)
      return Invalid("The path or the place for the loop is NULL.");
    *loop = nullptr;
    ASSIGN_OR_RETURN(auto opened, SavedState::Open(path));
    *loop = new muster_loop{.checkpoint = std::move(opened)};
    return absl::OkStatus();
  });
}

muster_code muster_loop_await(muster_loop* loop, int64_t wait_ms,
                              muster_loop_start* start) {
  if (loop != nullptr && loop->checkpoint != nullptr && start != nullptr) {
    const proto::Snapshot& snapshot = loop->checkpoint->snapshot();
    const auto size = static_cast<int32_t>(snapshot.world_size());
    *start = {static_cast<int64_t>(snapshot.id().step()), size, 0, size};
    return MUSTER_OK;
  }
  return Poll(__func__, loop, wait_ms, start,
              [](Loop& running, Clock::time_point until) {
                return running.Await(until);
              });
}

muster_code muster_loop_read(muster_loop* loop, int rank, const char* part,
                             muster_bytes* bytes) {
  return Guarded(__func__, [&] {
    if (loop == nullptr || part == nullptr || bytes == nullptr)
      return Invalid("An argument is NULL.");
    SavedState* saved = loop->checkpoint.get();
    if (saved == nullptr) {
      ASSIGN_OR_RETURN(Loop * running, RunningLoop(loop));
      saved = running->saved();
    }
    if (saved == nullptr)
      return absl::FailedPreconditionError("There is no state to restore now.");
    ASSIGN_OR_RETURN(const auto read, saved->Read(rank, part));
    *bytes = {read.data(), read.size()};
    return absl::OkStatus();
  });
}

muster_code muster_loop_advance(muster_loop* loop, int64_t done, int last,
                                int64_t wait_ms, muster_loop_action* action) {
  return Poll(__func__, loop, wait_ms, action,
              [&](Loop& running, Clock::time_point until) {
                return running.Advance(done, last != 0, until);
              });
}

muster_code muster_loop_reserve(muster_loop* loop, const char* part,
                                size_t size, void** data) {
  return Guarded(__func__, [&] {
    if (part == nullptr || data == nullptr)
      return Invalid("An argument is NULL.");
    ASSIGN_OR_RETURN(Loop * running, RunningLoop(loop));
    ASSIGN_OR_RETURN(*data, running->Reserve(part, size));
    return absl::OkStatus();
  });
}

muster_code muster_loop_commit(muster_loop* loop) {
  return Guarded(__func__, [&] {
    ASSIGN_OR_RETURN(Loop * running, RunningLoop(loop));
    return running->Commit();
  });
}

void muster_loop_free(muster_loop* loop) {
  if (loop != nullptr && loop->process == getpid()) delete loop;
}

}  // extern "C"

}  // namespace muster::worker
