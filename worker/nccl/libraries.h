// NCCL and the CUDA runtime, loaded at run time so that one build serves
// machines with and without them.
#ifndef WORKER_NCCL_LIBRARIES_H_
#define WORKER_NCCL_LIBRARIES_H_

#include <string>

#include "absl/status/statusor.h"
#include "worker/nccl/abi/cuda.h"
#include "worker/nccl/abi/nccl.h"

namespace muster::worker {

struct CudaLibrary {
  // `action` completes "CUDA could not ...".
  absl::Status Check(cuda::Error error, const char* action) const;

  cuda::GetDeviceCountFn* get_device_count;
  cuda::SetDeviceFn* set_device;
  cuda::GetErrorStringFn* get_error_string;
  cuda::GetLastErrorFn* get_last_error;
  cuda::MallocFn* malloc;
  cuda::FreeFn* free;
  cuda::MallocHostFn* malloc_host;
  cuda::FreeHostFn* free_host;
  cuda::MemcpyAsyncFn* memcpy_async;
  cuda::PointerGetAttributesFn* pointer_get_attributes;
  cuda::StreamCreateWithFlagsFn* stream_create_with_flags;
  cuda::StreamDestroyFn* stream_destroy;
  cuda::StreamQueryFn* stream_query;
  cuda::StreamWaitEventFn* stream_wait_event;
  cuda::StreamIsCapturingFn* stream_is_capturing;
  cuda::ThreadExchangeStreamCaptureModeFn* exchange_capture_mode;
  cuda::EventCreateWithFlagsFn* event_create_with_flags;
  cuda::EventRecordFn* event_record;
  cuda::EventQueryFn* event_query;
  cuda::EventDestroyFn* event_destroy;
};

struct NcclLibrary {
  // Success and "in progress" are OK. `action` completes "NCCL could not ...".
  absl::Status Check(nccl::Result result, const char* action) const;

  // Starts a listener in this process that serves one communicator's set-up and
  // leaks if none comes. The id is a secret: never log it.
  absl::StatusOr<std::string> CreateId() const;

  int version;
  nccl::GetUniqueIdFn* get_unique_id;
  nccl::GetErrorStringFn* get_error_string;
  nccl::GetLastErrorFn* get_last_error;
  nccl::CommInitRankConfigFn* comm_init_rank_config;
  nccl::CommInitRankScalableFn* comm_init_rank_scalable;  // null before 2.23
  nccl::CommGetAsyncErrorFn* comm_get_async_error;
  nccl::CommCountFn* comm_count;
  nccl::CommDestroyFn* comm_destroy;
  nccl::CommAbortFn* comm_abort;
  nccl::GroupStartFn* group_start;
  nccl::GroupEndFn* group_end;
  nccl::AllReduceFn* all_reduce;
  nccl::ReduceFn* reduce;
  nccl::ReduceScatterFn* reduce_scatter;
  nccl::AllGatherFn* all_gather;
  nccl::BroadcastFn* broadcast;
  nccl::SendFn* send;
  nccl::RecvFn* recv;
};

// Each loads once, for the life of the process, and is thread-safe. Returns
// Unavailable if the library is missing or too old.
absl::StatusOr<const CudaLibrary*> LoadCuda();
// Also removes NCCL_COMM_ID, which would make every id the same.
absl::StatusOr<const NcclLibrary*> LoadNccl();

}  // namespace muster::worker

#endif  // WORKER_NCCL_LIBRARIES_H_
