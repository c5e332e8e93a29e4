#ifndef WORKER_NCCL_ABI_CUDA_H_
#define WORKER_NCCL_ABI_CUDA_H_

// The part of the CUDA runtime's binary interface that muster loads at run
// time, valid for CUDA 11 to 13. Declared here so that the build needs no
// toolkit; abi_test compares it with the real header.

#include <cstddef>
#include <cstdint>

// CUDA's own tags, so that a user's cudaStream_t is a Stream without a cast.
struct CUevent_st;
struct CUgraph_st;
struct CUstream_st;

namespace muster::cuda {

using Event = CUevent_st*;
using Graph = CUgraph_st*;
using Stream = CUstream_st*;

// The runtime returns many more values than these.
enum class Error : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kMemoryAllocation = 2,
  kInitializationError = 3,
  kCudartUnloading = 4,
  kInvalidMemcpyDirection = 21,
  kInsufficientDriver = 35,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidResourceHandle = 400,
  kNotReady = 600,  // A query's "not yet"; no failure.
  kIllegalAddress = 700,
  kSystemNotReady = 802,
  kStreamCaptureUnsupported = 900,
  kStreamCaptureInvalidated = 901,
  kStreamCaptureImplicit = 906,
  kUnknown = 999,
};

enum class MemcpyKind : int {
  kHostToHost = 0,
  kHostToDevice = 1,
  kDeviceToHost = 2,
  kDeviceToDevice = 3,
  kDefault = 4,  // Inferred from the pointers.
};

enum class MemoryType : int {
  kUnregistered = 0,
  kHost = 1,  // Pinned.
  kDevice = 2,
  kManaged = 3,
};

enum class CaptureStatus : int { kNone = 0, kActive = 1, kInvalidated = 2 };
enum class CaptureMode : int { kGlobal = 0, kThreadLocal = 1, kRelaxed = 2 };

// CUDA 13's layout. CUDA 11 and 12 end before `reserved` and write less.
struct PointerAttributes {
  MemoryType type = MemoryType::kUnregistered;
  int device = 0;
  void* device_pointer = nullptr;
  void* host_pointer = nullptr;
  int64_t reserved[8] = {};
};

inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;

// Stream handles with a fixed meaning. The null stream is the legacy one.
inline constexpr uintptr_t kStreamLegacy = 1;
inline constexpr uintptr_t kStreamPerThread = 2;

// XFn is the type of the symbol cudaX.
using GetDeviceCountFn = Error(int* count);
using SetDeviceFn = Error(int device);
using GetDeviceFn = Error(int* device);
using DeviceGetPCIBusIdFn = Error(char* id, int length, int device);
using GetErrorStringFn = const char*(Error error);
using GetLastErrorFn = Error();
using RuntimeGetVersionFn = Error(int* version);

using MallocFn = Error(void** pointer, size_t bytes);
using FreeFn = Error(void* pointer);
using MallocHostFn = Error(void** pointer, size_t bytes);
using FreeHostFn = Error(void* pointer);
using MemcpyAsyncFn = Error(void* to, const void* from, size_t bytes,
                            MemcpyKind kind, Stream stream);
using PointerGetAttributesFn = Error(PointerAttributes* attributes,
                                     const void* pointer);

using StreamCreateWithFlagsFn = Error(Stream* stream, unsigned flags);
using StreamDestroyFn = Error(Stream stream);
using StreamQueryFn = Error(Stream stream);
using StreamWaitEventFn = Error(Stream stream, Event event, unsigned flags);

using StreamIsCapturingFn = Error(Stream stream, CaptureStatus* status);
using StreamBeginCaptureFn = Error(Stream stream, CaptureMode mode);
using StreamEndCaptureFn = Error(Stream stream, Graph* graph);
using GraphDestroyFn = Error(Graph graph);
using ThreadExchangeStreamCaptureModeFn = Error(CaptureMode* mode);

using EventCreateWithFlagsFn = Error(Event* event, unsigned flags);
using EventRecordFn = Error(Event event, Stream stream);
using EventQueryFn = Error(Event event);
using EventDestroyFn = Error(Event event);

}  // namespace muster::cuda

#endif  // WORKER_NCCL_ABI_CUDA_H_
