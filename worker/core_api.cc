// muster/core.h
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "common/unique_fd.h"
#include "common/version.h"
#include "muster/muster.h"
#include "worker/calls.h"
#include "worker/core/blob.h"
#include "worker/nccl/gpu.h"

namespace muster::worker {
namespace {

int PlacementField(int Placement::* field) {
  const auto membership = CurrentMembership();
  return membership.ok() ? (*membership)->job.placement().*field : -1;
}

absl::Status PerformAlone(const CallOptions& options, Milliseconds timeout,
                          Task task) {
  WorkQueue queue;
  return Perform(
      options, queue,
      std::make_shared<Work>(std::move(task),
                             Deadline(options.timeout.value_or(timeout))));
}

void NoteWait(const muster_work& handle, Clock::time_point until) {
  if (handle.transfer.expired()) return;
  // It keeps the log alive, should the call end meanwhile.
  const auto membership = CurrentMembership();
  if (!membership.ok()) return;
  if (const auto transfer = handle.transfer.lock()) transfer->NoteWait(until);
}

// `wait` is given the time at which it must return.
muster_code Await(
    const char* call, muster_work* handle, int64_t timeout_ms,
    absl::FunctionRef<std::optional<absl::Status>(Clock::time_point)> wait) {
  bool pending = false;
  const muster_code code = Guarded(handle ? handle->call : call, [&] {
    if (handle == nullptr) return Invalid("The work is NULL.");
    if (handle->process != getpid()) {
      return absl::FailedPreconditionError(
          "The work belongs to the process from which this one was forked.");
    }
    const Clock::time_point until =
        timeout_ms < 0 ? Clock::time_point::max()
                       : Deadline(Milliseconds(timeout_ms)).time();
    if (timeout_ms != 0) NoteWait(*handle, until);
    const std::optional<absl::Status> result = wait(until);
    pending = !result;
    if (result) handle->seen = true;
    return result.value_or(absl::OkStatus());
  });
  return pending ? MUSTER_PENDING : code;
}

}  // namespace

// C linkage ignores the namespace.
extern "C" {

const char* muster_version() { return kVersion; }

const char* muster_last_error() { return LastError(); }

void muster_bytes_free(muster_bytes* bytes) {
  if (bytes == nullptr) return;
  Recycle(const_cast<void*>(bytes->data));
  *bytes = {};
}

muster_code muster_init(const muster_options* options) {
  return WithOptions(__func__, options, [](const CallOptions& checked) {
    const Environment environment = CurrentEnvironment();
    ASSIGN_OR_RETURN(const Milliseconds timeout, DefaultTimeout(environment));
    return PerformAlone(checked, timeout, {[environment](const Call& call) {
                          return Init(environment, call);
                        }});
  });
}

muster_code muster_finalize(const muster_options* options) {
  return WithOptions(__func__, options, [](const CallOptions& checked) {
    const auto leave = [bounded =
                            checked.timeout.has_value()](const Call& call) {
      return Finalize(
          call, bounded ? call.deadline.time() : Clock::time_point::max());
    };
    return PerformAlone(checked, kFinalizeTimeout, {leave});
  });
}

muster_code muster_abandon() { return Guarded(__func__, Abandon); }

int muster_rank() { return PlacementField(&Placement::rank); }

int muster_world_size() { return PlacementField(&Placement::world_size); }

int muster_local_rank() { return PlacementField(&Placement::local_rank); }

int muster_local_world_size() {
  return PlacementField(&Placement::local_world_size);
}

int muster_generation() { return PlacementField(&Placement::generation); }

const char* muster_address() {
  thread_local std::string address;
  const auto membership = CurrentMembership();
  address = membership.ok() ? (*membership)->job.placement().address : "";
  return address.c_str();
}

muster_code muster_device(int* device) {
  return Guarded(__func__, [&] {
    if (device == nullptr) return Invalid("device is NULL.");
    ASSIGN_OR_RETURN(const auto membership, CurrentMembership());
    ASSIGN_OR_RETURN(*device, ChooseDevice(membership->job.placement().device));
    return absl::OkStatus();
  });
}

muster_code muster_select_device() {
  return Guarded(__func__, [] {
    ASSIGN_OR_RETURN(const auto membership, CurrentMembership());
    ASSIGN_OR_RETURN(const int device,
                     ChooseDevice(membership->job.placement().device));
    ASSIGN_OR_RETURN(const CudaLibrary* cuda, LoadCuda());
    return SelectDevice(*cuda, device);
  });
}

muster_code muster_heartbeat() {
  return Guarded(__func__, [] {
    const char* path = std::getenv("MUSTER_HEARTBEAT_FILE");
    if (path == nullptr || *path == '\0' ||
        path == std::string_view("/dev/null")) {
      return absl::OkStatus();
    }
    const UniqueFd file(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    if (file.valid() && futimens(file.get(), nullptr) == 0) {
      return absl::OkStatus();
    }
    return absl::UnavailableError(
        absl::StrCat("Cannot touch MUSTER_HEARTBEAT_FILE, ", path, ": ",
                     std::generic_category().message(errno), "."));
  });
}

muster_code muster_work_wait(muster_work* work, int64_t timeout_ms) {
  return Await(__func__, work, timeout_ms, [&](Clock::time_point until) {
    return work->work->Wait(until);
  });
}

muster_code muster_work_order_stream(muster_work* work, void* stream,
                                     int64_t timeout_ms) {
  return Await(__func__, work, timeout_ms, [&](Clock::time_point until) {
    std::optional<absl::Status> result = work->work->OrderStream(stream, until);
    // From here on, the stream waits in the caller's place.
    if (result) NoteWait(*work, Clock::time_point::max());
    return result;
  });
}

int64_t muster_work_time_left_ms(const muster_work* work) {
  if (work == nullptr || work->work->deadline().Passed()) return 0;
  return work->work->deadline().Left().count();
}

void muster_work_free(muster_work* work) {
  // In a forked child, the work's locks may be held by threads that are gone.
  if (work == nullptr || work->process != getpid()) return;
  const std::unique_ptr<muster_work> owned(work);
  if (!work->work->Wait(Clock::time_point::min())) {
    work->work->Cancel(absl::CancelledError("It was cancelled."));
  }
  if (work->work->Wait().ok() && work->undo && !work->seen) work->undo();
}

}  // extern "C"

}  // namespace muster::worker
