// The C interface: turns options into types, and errors into codes and text.
#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <exception>
#include <new>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/version.h"
#include "muster/muster.h"
#include "worker/process.h"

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
    case absl::StatusCode::kAlreadyExists:
      return MUSTER_INVALID_STATE;
    case absl::StatusCode::kDeadlineExceeded:
      return MUSTER_TIMED_OUT;
    case absl::StatusCode::kAborted:
    case absl::StatusCode::kCancelled:
      return MUSTER_ABORTED;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kNotFound:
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

// No exception may cross into C.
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

absl::StatusOr<CallOptions> ReadOptions(const muster_options* options) {
  if (options == nullptr) return CallOptions();
  // Fields added later lie beyond this, and must be read only within `size`.
  constexpr size_t kFirstSize =
      offsetof(muster_options, stream) + sizeof(void*);
  constexpr size_t kLargestSize = 4096;
  if (options->size < kFirstSize || options->size > kLargestSize) {
    return absl::InvalidArgumentError(
        absl::StrFormat("options.size is %d. Set it to sizeof(muster_options).",
                        options->size));
  }
  const auto unknown =
      std::span(reinterpret_cast<const char*>(options), options->size)
          .subspan(std::min(options->size, sizeof *options));
  if (std::ranges::any_of(unknown, [](char byte) { return byte != 0; })) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The options set a field that libmuster ", kVersion,
        " does not know. Use the library that the program was built for."));
  }
  if (options->timeout_ms < 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("options.timeout_ms is %d, but must not be negative.",
                        options->timeout_ms));
  }
  CallOptions result = {.stream = options->stream};
  if (options->timeout_ms > 0) {
    result.timeout = Milliseconds(options->timeout_ms);
  }
  return result;
}

muster_code WithOptions(
    const char* call, const muster_options* options,
    absl::FunctionRef<absl::Status(const CallOptions&)> body) {
  return Guarded(call, [&] {
    ASSIGN_OR_RETURN(const CallOptions checked, ReadOptions(options));
    return body(checked);
  });
}

muster_code Collective(
    const char* call, muster_group group, const muster_options* options,
    absl::FunctionRef<absl::Status(Group&, const Call&)> body) {
  return WithOptions(call, options, [&](const CallOptions& checked) {
    return WithGroup(group, checked, body);
  });
}

}  // namespace

// C linkage ignores the namespace.
extern "C" {

const char* muster_version() { return kVersion; }

const char* muster_last_error() { return last_error; }

muster_code muster_init(const muster_options* options) {
  return WithOptions(__func__, options, Init);
}

muster_code muster_finalize(const muster_options* options) {
  return WithOptions(__func__, options, Finalize);
}

muster_code muster_abandon() { return Guarded(__func__, Abandon); }

int muster_rank() { return PlacementField(&Placement::rank); }

int muster_world_size() { return PlacementField(&Placement::world_size); }

int muster_local_rank() { return PlacementField(&Placement::local_rank); }

int muster_local_world_size() {
  return PlacementField(&Placement::local_world_size);
}

int muster_generation() { return PlacementField(&Placement::generation); }

muster_code muster_device(int* device) {
  return Guarded(__func__, [&] {
    if (device == nullptr) return absl::InvalidArgumentError("device is NULL.");
    ASSIGN_OR_RETURN(*device, Device());
    return absl::OkStatus();
  });
}

muster_code muster_barrier(muster_group group, const muster_options* options) {
  return Collective(__func__, group, options, &Group::Barrier);
}

muster_code muster_all_reduce(muster_group group, const muster_buffer* input,
                              const muster_buffer* output, muster_op op,
                              const muster_options* options) {
  return Collective(__func__, group, options,
                    [&](Group& ranks, const Call& call) {
                      return ranks.AllReduce(input, output, op, call);
                    });
}

muster_code muster_broadcast(muster_group group, const muster_buffer* buffer,
                             int src, const muster_options* options) {
  return Collective(__func__, group, options,
                    [&](Group& ranks, const Call& call) {
                      return ranks.Broadcast(buffer, src, call);
                    });
}

muster_code muster_scatter(muster_group group, const muster_buffer* input,
                           const muster_buffer* output, int src,
                           const muster_options* options) {
  return Collective(__func__, group, options,
                    [&](Group& ranks, const Call& call) {
                      return ranks.Scatter(input, output, src, call);
                    });
}

muster_code muster_scatter_object(muster_group group,
                                  const muster_bytes* objects, size_t count,
                                  muster_bytes* result, int src,
                                  muster_memory via,
                                  const muster_options* options) {
  return Collective(
      __func__, group, options, [&](Group& ranks, const Call& call) {
        if (result == nullptr) {
          return absl::InvalidArgumentError("The result is NULL.");
        }
        ASSIGN_OR_RETURN(*result,
                         ranks.ScatterObject(objects, count, src, via, call));
        return absl::OkStatus();
      });
}

void muster_bytes_free(muster_bytes* bytes) {
  if (bytes == nullptr) return;
  std::free(const_cast<void*>(bytes->data));
  *bytes = {};
}

}  // extern "C"

}  // namespace muster::worker
