#include "worker/nccl/libraries.h"

#include <dlfcn.h>

#include <cstdlib>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/cuda_libraries.h"
#include "common/status_macros.h"

namespace muster::worker {
namespace {

// Looks up symbols and remembers those that are missing.
class Binder {
 public:
  explicit Binder(void* handle) : handle_(handle) {}

  template <typename Function>
  void operator()(const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(handle_, name));
    if (function == nullptr) missing_.emplace_back(name);
  }

  absl::Status status(const char* what) const {
    if (missing_.empty()) return absl::OkStatus();
    return absl::UnavailableError(
        absl::StrFormat("%s lacks %s. Install a newer one.", what,
                        absl::StrJoin(missing_, ", ")));
  }

 private:
  void* handle_;
  std::vector<std::string> missing_;
};

absl::StatusOr<const CudaLibrary*> BindCuda() {
  ASSIGN_OR_RETURN(void* handle, OpenCudaRuntime());
  static CudaLibrary library;
  Binder bind(handle);
  bind("cudaGetDeviceCount", library.get_device_count);
  bind("cudaSetDevice", library.set_device);
  bind("cudaGetErrorString", library.get_error_string);
  bind("cudaGetLastError", library.get_last_error);
  bind("cudaMalloc", library.malloc);
  bind("cudaFree", library.free);
  bind("cudaMallocHost", library.malloc_host);
  bind("cudaFreeHost", library.free_host);
  bind("cudaMemcpyAsync", library.memcpy_async);
  bind("cudaPointerGetAttributes", library.pointer_get_attributes);
  bind("cudaStreamCreateWithFlags", library.stream_create_with_flags);
  bind("cudaStreamDestroy", library.stream_destroy);
  bind("cudaStreamQuery", library.stream_query);
  bind("cudaStreamWaitEvent", library.stream_wait_event);
  bind("cudaStreamIsCapturing", library.stream_is_capturing);
  bind("cudaThreadExchangeStreamCaptureMode", library.exchange_capture_mode);
  bind("cudaEventQuery", library.event_query);
  bind("cudaEventCreateWithFlags", library.event_create_with_flags);
  bind("cudaEventRecord", library.event_record);
  bind("cudaEventDestroy", library.event_destroy);
  RETURN_IF_ERROR(bind.status("The CUDA runtime"));
  return &library;
}

absl::StatusOr<const NcclLibrary*> BindNccl() {
  // Changing the environment is not thread-safe, so do it only if necessary.
  if (std::getenv("NCCL_COMM_ID") != nullptr) unsetenv("NCCL_COMM_ID");

  ASSIGN_OR_RETURN(void* handle, OpenNccl());
  static NcclLibrary library;
  Binder bind(handle);
  nccl::GetVersionFn* get_version = nullptr;
  bind("ncclGetVersion", get_version);
  RETURN_IF_ERROR(bind.status("NCCL"));
  if (get_version(&library.version) != nccl::Result::kSuccess ||
      library.version < nccl::kMinimumVersion) {
    return absl::UnavailableError(absl::StrFormat(
        "NCCL's version is %s, but muster needs 2.14 or later. Put a "
        "newer libnccl.so.2 first in LD_LIBRARY_PATH.",
        NcclVersionText(library.version)));
  }
  bind("ncclGetUniqueId", library.get_unique_id);
  bind("ncclGetErrorString", library.get_error_string);
  bind("ncclGetLastError", library.get_last_error);
  bind("ncclCommInitRankConfig", library.comm_init_rank_config);
  bind("ncclCommGetAsyncError", library.comm_get_async_error);
  bind("ncclCommCount", library.comm_count);
  bind("ncclCommDestroy", library.comm_destroy);
  bind("ncclCommAbort", library.comm_abort);
  bind("ncclGroupStart", library.group_start);
  bind("ncclGroupEnd", library.group_end);
  bind("ncclAllReduce", library.all_reduce);
  bind("ncclReduce", library.reduce);
  bind("ncclReduceScatter", library.reduce_scatter);
  bind("ncclAllGather", library.all_gather);
  bind("ncclBroadcast", library.broadcast);
  bind("ncclSend", library.send);
  bind("ncclRecv", library.recv);
  RETURN_IF_ERROR(bind.status("NCCL"));
  Binder optional(handle);
  optional("ncclCommInitRankScalable", library.comm_init_rank_scalable);
  return &library;
}

}  // namespace

absl::Status CudaLibrary::Check(cuda::Error error, const char* action) const {
  if (error == cuda::Error::kSuccess) return absl::OkStatus();
  get_last_error();  // or the program would take our error for its own
  return absl::Status(
      error == cuda::Error::kMemoryAllocation
          ? absl::StatusCode::kResourceExhausted
          : absl::StatusCode::kUnavailable,
      absl::StrFormat("CUDA could not %s: %s (error %d).", action,
                      get_error_string(error), static_cast<int>(error)));
}

absl::Status NcclLibrary::Check(nccl::Result result, const char* action) const {
  if (result == nccl::Result::kSuccess || result == nccl::Result::kInProgress) {
    return absl::OkStatus();
  }
  const char* last = get_last_error(nullptr);
  std::string detail = last == nullptr ? "" : last;
  // Some of NCCL's warnings quote an id's secret.
  if (detail.find("magic") != std::string::npos) detail.clear();
  return absl::Status(
      result == nccl::Result::kRemoteError ? absl::StatusCode::kAborted
                                           : absl::StatusCode::kUnavailable,
      absl::StrFormat("NCCL could not %s: %s%s. NCCL_DEBUG=WARN shows more.",
                      action, get_error_string(result),
                      detail.empty() ? "" : absl::StrCat(" (", detail, ")")));
}

absl::StatusOr<std::string> NcclLibrary::CreateId() const {
  nccl::UniqueId id = {};
  RETURN_IF_ERROR(Check(get_unique_id(&id),
                        "listen for the other ranks (see NCCL_SOCKET_IFNAME)"));
  return std::string(id.internal, sizeof id.internal);
}

// Both results outlive static destruction, as exit handlers use them.
absl::StatusOr<const CudaLibrary*> LoadCuda() {
  static const auto* const result = new auto(BindCuda());
  return *result;
}

absl::StatusOr<const NcclLibrary*> LoadNccl() {
  static const auto* const result = new auto(BindNccl());
  return *result;
}

}  // namespace muster::worker
