#include "worker/calls.h"

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <exception>
#include <new>
#include <span>
#include <utility>

#include "common/status_macros.h"
#include "common/version.h"

namespace muster::worker {
namespace {

// A plain array, because calls from exit handlers outlive thread-local objects.
thread_local char last_error[4096];

muster_code ToCode(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kOk:
      return MUSTER_OK;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
      return MUSTER_INVALID_ARGUMENT;
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kDataLoss:
      return MUSTER_INVALID_STATE;
    case absl::StatusCode::kAlreadyExists:
      return MUSTER_ALREADY_EXISTS;
    case absl::StatusCode::kNotFound:
      return MUSTER_NOT_FOUND;
    case absl::StatusCode::kDeadlineExceeded:
      return MUSTER_TIMED_OUT;
    case absl::StatusCode::kAborted:
    case absl::StatusCode::kCancelled:
      return MUSTER_ABORTED;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kUnauthenticated:
      return MUSTER_UNAVAILABLE;
    case absl::StatusCode::kResourceExhausted:
      return MUSTER_OUT_OF_MEMORY;
    default:
      return MUSTER_INTERNAL;
  }
}

muster_code Report(muster_code code, const char* call,
                   absl::string_view message) {
  absl::SNPrintF(last_error, sizeof last_error, "%s: %s", call, message);
  return code;
}

absl::StatusOr<CallOptions> ReadOptions(const char* call,
                                        const muster_options* given) {
  CallOptions result = {.call = call};
  if (given == nullptr) return result;
  muster_options options = {};
  RETURN_IF_ERROR(CopyOptions("muster_options", given,
                              offsetof(muster_options, work), &options,
                              sizeof options));
  if (options.work != nullptr) *options.work = nullptr;
  if (options.timeout_ms < 0) {
    return Invalid("options.timeout_ms is %d, but must not be negative.",
                   options.timeout_ms);
  }
  if (options.codec < MUSTER_UNCOMPRESSED || options.codec > MUSTER_LZ4) {
    return Invalid("options.codec is %d, which is not a muster_codec.",
                   options.codec);
  }
  if (options.lifetime < MUSTER_FOR_GENERATION ||
      options.lifetime > MUSTER_FOR_JOB) {
    return Invalid("options.lifetime is %d, which is not a muster_lifetime.",
                   options.lifetime);
  }
  if (options.timeout_ms > 0) result.timeout = Milliseconds(options.timeout_ms);
  result.stream = options.stream;
  result.work = options.work;
  if (options.refusal != nullptr) {
    result.refusal = *options.refusal == '\0' ? "It refused." : options.refusal;
  }
  result.check = options.check != 0;
  result.codec = static_cast<muster_codec>(options.codec);
  if (options.max_object_bytes > 0) {
    result.max_object_bytes = options.max_object_bytes;
  }
  result.lifetime = static_cast<muster_lifetime>(options.lifetime);
  return result;
}

}  // namespace

absl::Status CopyOptions(const char* type, const void* given,
                         size_t smallest_size, void* copy, size_t copy_size) {
  constexpr size_t kLargestSize = 4096;
  const size_t size = *static_cast<const size_t*>(given);
  if (size < smallest_size || size > kLargestSize)
    return Invalid("options.size is %d. Set it to sizeof(%s).", size, type);
  const std::span bytes(static_cast<const char*>(given), size);
  const size_t known = std::min(size, copy_size);
  if (std::ranges::any_of(bytes.subspan(known),
                          [](char byte) { return byte != 0; })) {
    return Invalid(
        "The options set a field that libmuster %s does not know. Use the "
        "library that the program was built for.",
        kVersion);
  }
  std::memcpy(copy, given, known);
  return absl::OkStatus();
}

muster_code Guarded(const char* call, absl::FunctionRef<absl::Status()> body) {
  try {
    const absl::Status status = body();
    if (status.ok()) return MUSTER_OK;
    return Report(ToCode(status.code()), call, status.message());
  } catch (const std::bad_alloc&) {
    return Report(MUSTER_OUT_OF_MEMORY, call, "Out of host memory.");
  } catch (const std::exception& error) {
    return Report(MUSTER_INTERNAL, call, error.what());
  }
}

muster_code WithOptions(
    const char* call, const muster_options* options,
    absl::FunctionRef<absl::Status(const CallOptions&)> body) {
  return Guarded(call, [&] {
    ASSIGN_OR_RETURN(const CallOptions checked, ReadOptions(call, options));
    return body(checked);
  });
}

const char* LastError() { return last_error; }

absl::Status Perform(const CallOptions& options, WorkQueue& queue,
                     std::shared_ptr<Work> work,
                     std::unique_lock<std::mutex> held) {
  if (options.work == nullptr) {
    queue.RunOrEnqueue(work, std::move(held));
    return work->Wait();
  }
  std::unique_ptr<muster_work> handle(
      new muster_work{options.call, getpid(), work});
  queue.Enqueue(std::move(work));
  *options.work = handle.release();
  return absl::OkStatus();
}

std::shared_ptr<Work> WorkInJob(const std::shared_ptr<Membership>& membership,
                                const CallOptions& options, Task task) {
  task.job_failure = &membership->job.failure();
  task.keep_alive = membership;
  return std::make_shared<Work>(
      std::move(task), Deadline(options.timeout.value_or(membership->timeout)));
}

}  // namespace muster::worker
