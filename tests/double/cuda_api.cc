// The double's libcudart.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <optional>
#include <utility>

#include "tests/double/capture.h"
#include "tests/double/devices.h"
#include "tests/double/engine.h"
#include "tests/double/export.h"
#include "tests/double/memory.h"
#include "tests/double/report.h"
#include "tests/double/settings.h"
#include "tests/double/streams.h"
#include "worker/nccl/abi/cuda.h"

namespace muster::doubles {
namespace {

using cuda::Error;
using cuda::MemcpyKind;
using cuda::MemoryType;
using enum cuda::Error;

thread_local Error last_error = kSuccess;

// By the name of its file, so that a copy can stand for another release.
int OwnVersion() {
  static const int version = [] {
    Dl_info place = {};
    dladdr(reinterpret_cast<void*>(&OwnVersion), &place);
    return std::atoi(std::strstr(place.dli_fname, "libcudart.so.") + 13) * 1000;
  }();
  return version;
}

// The real runtime also asks the linker for the driver, by that name.
bool HasDriver() {
  static const bool found = dlopen("libcuda.so.1", RTLD_NOW) != nullptr;
  return found && GetSettings().gpus > 0 &&
         GetSettings().driver_version >= OwnVersion();
}

// Runs `body` as the API call `name`, if there is a GPU to run it on.
template <typename Body>
Error Api(const char* name, Body body, Error injected = kUnknown) {
  const Error error = [&] {
    const Call call(name);
    if (call.forked()) return kInitializationError;
    if (!HasDriver()) return kInsufficientDriver;
    if (const int broken = GetSettings().cuda_error) return Error{broken};
    if (VisibleGpus().empty()) return kNoDevice;
    return call.failing() ? injected : body();
  }();
  if (error != kSuccess && error != kNotReady) last_error = error;
  return error;
}

// For the calls that CUDA takes for unsafe while a graph is being captured.
template <typename Body>
Error UnsafeApi(const char* name, Body body, Error injected = kUnknown) {
  const auto unless_forbidden = [&] {
    if (!CaptureForbidsUnsafeCalls()) return body();
    InvalidateCapture();
    return kStreamCaptureUnsupported;
  };
  return Api(name, unless_forbidden, injected);
}

bool IsDevice(int device) {
  return device >= 0 && std::cmp_less(device, VisibleGpus().size());
}

Error GetDeviceCount(int* count) {
  return Api("cudaGetDeviceCount", [&] {
    *count = static_cast<int>(VisibleGpus().size());
    return kSuccess;
  });
}

Error SetDevice(int device) {
  return Api("cudaSetDevice", [&] {
    if (!IsDevice(device)) return kInvalidDevice;
    CurrentDevice() = device;
    return kSuccess;
  });
}

Error GetDevice(int* device) {
  return Api("cudaGetDevice", [&] {
    *device = CurrentDevice();
    return kSuccess;
  });
}

Error DeviceGetPCIBusId(char* id, int length, int device) {
  return Api("cudaDeviceGetPCIBusId", [&] {
    if (!IsDevice(device)) return kInvalidDevice;
    // CUDA writes the domain with four digits, NVML with eight.
    const int needed = std::snprintf(id, length, "0000:%02X:00.0",
                                     GpuPciBus(VisibleGpus()[device]));
    return needed < length ? kSuccess : kInvalidValue;
  });
}

const char* GetErrorString(Error error) {
  switch (error) {
    case kSuccess:
      return "no error";
    case kInvalidValue:
      return "invalid argument";
    case kMemoryAllocation:
      return "out of memory";
    case kInitializationError:
      return "initialization error";
    case kInvalidMemcpyDirection:
      return "invalid copy direction for memcpy";
    case kInsufficientDriver:
      return "CUDA driver version is insufficient for CUDA runtime version";
    case kNoDevice:
      return "no CUDA-capable device is detected";
    case kInvalidDevice:
      return "invalid device ordinal";
    case kInvalidResourceHandle:
      return "invalid resource handle";
    case kSystemNotReady:
      return "system not yet initialized";
    case kNotReady:
      return "device not ready";
    default:
      return "unknown error";
  }
}

Error GetLastError() { return std::exchange(last_error, kSuccess); }

Error RuntimeGetVersion(int* version) {
  if (ShouldFail("cudaRuntimeGetVersion")) return last_error = kUnknown;
  *version = OwnVersion();
  return kSuccess;
}

Error MallocAs(const char* name, MemoryType type, void** pointer,
               size_t bytes) {
  const auto body = [&] {
    *pointer = bytes == 0 ? nullptr : Allocate(type, CurrentDevice(), bytes);
    return bytes > 0 && *pointer == nullptr ? kMemoryAllocation : kSuccess;
  };
  return UnsafeApi(name, body, kMemoryAllocation);
}

Error Malloc(void** pointer, size_t bytes) {
  return MallocAs("cudaMalloc", MemoryType::kDevice, pointer, bytes);
}

Error MallocHost(void** pointer, size_t bytes) {
  return MallocAs("cudaMallocHost", MemoryType::kHost, pointer, bytes);
}

Error FreeAs(const char* name, MemoryType type, void* pointer) {
  return UnsafeApi(name, [&] {
    return pointer == nullptr || Release(type, pointer) ? kSuccess
                                                        : kInvalidValue;
  });
}

Error Free(void* pointer) {
  return FreeAs("cudaFree", MemoryType::kDevice, pointer);
}

Error FreeHost(void* pointer) {
  return FreeAs("cudaFreeHost", MemoryType::kHost, pointer);
}

Error PointerGetAttributes(cuda::PointerAttributes* attributes,
                           const void* pointer) {
  return Api("cudaPointerGetAttributes", [&] {
    const Allocation* allocation = FindAllocation(pointer);
    void* address = const_cast<void*>(pointer);
    if (allocation == nullptr || allocation->freed ||
        pointer >= allocation->begin + allocation->bytes) {
      *attributes = {MemoryType::kUnregistered, -2, nullptr, address};
    } else {
      *attributes = {allocation->type, allocation->device, address,
                     allocation->type == MemoryType::kHost ? address : nullptr};
    }
    return kSuccess;
  });
}

std::optional<int> DeviceOf(const Span& span) {
  if (span.allocation == nullptr) return std::nullopt;
  if (span.allocation->type != MemoryType::kDevice) return std::nullopt;
  return span.allocation->device;
}

MemcpyKind Direction(const Span& to, const Span& from) {
  using enum MemcpyKind;
  if (DeviceOf(from)) return DeviceOf(to) ? kDeviceToDevice : kDeviceToHost;
  return DeviceOf(to) ? kHostToDevice : kHostToHost;
}

Error Copy(const Span& to, const Span& from, MemcpyKind kind, Stream& stream) {
  if (kind != MemcpyKind::kDefault && kind != Direction(to, from)) {
    return Reject(kInvalidMemcpyDirection, "wrong copy direction");
  }
  if (Direction(to, from) != MemcpyKind::kHostToHost &&
      DeviceOf(to) != stream.device && DeviceOf(from) != stream.device) {
    return Reject(kInvalidValue, "buffer and stream are on different devices");
  }
  if (to.Overlaps(from)) return Reject(kInvalidValue, "buffers overlap");
  if ((to.allocation == nullptr || from.allocation == nullptr) &&
      HasOpenCollective(Predecessors(stream))) {
    return Reject(kInvalidValue,
                  "pageable copy may block behind an unfinished collective");
  }
  // CUDA is done with pageable memory when the call returns.
  std::optional<std::string> staged;
  if (from.allocation == nullptr) staged = Read(from);
  const Position position =
      Enqueue(stream, {[to, from, staged = std::move(staged)](Position at) {
                Write(to, staged ? *staged : Read(from), at);
                return true;
              }});
  Claim(from, Access::kRead, position);
  Claim(to, Access::kWrite, position);
  if (to.allocation == nullptr) {
    const Clock clock = stream.clock;
    Await([&] { return Finished(clock); });
    Observe(clock);
  }
  return kSuccess;
}

Error MemcpyAsync(void* to, const void* from, size_t bytes, MemcpyKind kind,
                  cuda::Stream handle) {
  return Api("cudaMemcpyAsync", [&] {
    Stream* stream = UsableStream(handle);
    if (stream == nullptr) return kInvalidResourceHandle;
    if (bytes == 0) return kSuccess;
    const auto target = Resolve(to, bytes);
    const auto source = Resolve(from, bytes);
    if (!target || !source) return kInvalidValue;
    return Copy(*target, *source, kind, *stream);
  });
}

Error Query(const Clock& clock) {
  if (!Finished(clock)) return kNotReady;
  Observe(clock);
  return kSuccess;
}

Error StreamCreateWithFlags(cuda::Stream* handle, unsigned flags) {
  return Api("cudaStreamCreateWithFlags", [&] {
    if (flags > cuda::kStreamNonBlocking) {
      return Reject(kInvalidValue, "unknown flags");
    }
    *handle = reinterpret_cast<cuda::Stream>(
        CreateStream(CurrentDevice(), flags == 0 ? Stream::Kind::kBlocking
                                                 : Stream::Kind::kNonBlocking));
    return kSuccess;
  });
}

Error StreamDestroy(cuda::Stream handle) {
  return Api("cudaStreamDestroy", [&] {
    Stream* stream = UsableStream(handle);
    if (stream == nullptr) return kInvalidResourceHandle;
    return std::exchange(stream->user_owned, false)
               ? kSuccess
               : Reject(kInvalidResourceHandle, "a default stream");
  });
}

Error StreamQuery(cuda::Stream handle) {
  return UnsafeApi("cudaStreamQuery", [&] {
    const Stream* stream = UsableStream(handle);
    return stream == nullptr ? kInvalidResourceHandle : Query(stream->clock);
  });
}

Error StreamIsCapturing(cuda::Stream handle, cuda::CaptureStatus* status) {
  return Api("cudaStreamIsCapturing", [&] {
    const Stream* stream = FindStream(handle);
    if (stream == nullptr) {
      return Reject(kInvalidResourceHandle, "destroyed or unknown stream");
    }
    const bool captures = stream == CapturingStream();
    if (!captures && TouchesCapture(*stream)) return kStreamCaptureImplicit;
    *status =
        captures ? cuda::CaptureStatus::kActive : cuda::CaptureStatus::kNone;
    return kSuccess;
  });
}

Error StreamBeginCapture(cuda::Stream handle, cuda::CaptureMode mode) {
  return Api("cudaStreamBeginCapture", [&] {
    const Stream* stream = UsableStream(handle);
    if (stream == nullptr) return kInvalidResourceHandle;
    BeginCapture(*stream, mode);
    return kSuccess;
  });
}

Error StreamEndCapture(cuda::Stream /*handle*/, cuda::Graph* graph) {
  return Api("cudaStreamEndCapture", [&] {
    *graph = nullptr;
    return EndCapture() ? kSuccess : kStreamCaptureInvalidated;
  });
}

Error GraphDestroy(cuda::Graph /*graph*/) { return kSuccess; }

Error ThreadExchangeStreamCaptureMode(cuda::CaptureMode* mode) {
  std::swap(*mode, ThreadCaptureMode());
  return kSuccess;
}

struct Event {
  int device = 0;
  bool destroyed = false;
  Clock clock;  // Empty until it is recorded.
};

// Never erased, so no handle is used twice.
std::map<cuda::Event, Event*>& Events() {
  static auto* const events = [] {
    AtCleanExit([] {
      for (const auto& [handle, event] : Events()) {
        if (!event->destroyed) ReportLeak("an event");
      }
    });
    return new std::map<cuda::Event, Event*>;
  }();
  return *events;
}

Event* UsableEvent(cuda::Event handle) {
  const auto found = Events().find(handle);
  if (found == Events().end() || found->second->destroyed) {
    return Reject(nullptr, "destroyed or unknown event");
  }
  return found->second;
}

Error EventCreateWithFlags(cuda::Event* handle, unsigned /*flags*/) {
  return Api("cudaEventCreateWithFlags", [&] {
    auto* event = new Event{CurrentDevice()};
    *handle = reinterpret_cast<cuda::Event>(event);
    Events()[*handle] = event;
    return kSuccess;
  });
}

Error EventRecord(cuda::Event event_handle, cuda::Stream stream_handle) {
  return Api("cudaEventRecord", [&] {
    Event* event = UsableEvent(event_handle);
    Stream* stream = UsableStream(stream_handle);
    if (event == nullptr || stream == nullptr) return kInvalidResourceHandle;
    if (event->device != stream->device) {
      return Reject(kInvalidResourceHandle,
                    "event and stream are on different devices");
    }
    Enqueue(*stream, {});
    event->clock = stream->clock;
    return kSuccess;
  });
}

Error StreamWaitEvent(cuda::Stream stream_handle, cuda::Event event_handle,
                      unsigned flags) {
  return Api("cudaStreamWaitEvent", [&] {
    const Event* event = UsableEvent(event_handle);
    Stream* stream = UsableStream(stream_handle);
    if (event == nullptr || stream == nullptr) return kInvalidResourceHandle;
    if (flags != 0) return Reject(kInvalidValue, "unknown flags");
    if (event->clock.empty()) {
      return Reject(kInvalidValue, "event was never recorded");
    }
    Enqueue(*stream, {}, event->clock);
    return kSuccess;
  });
}

Error EventQuery(cuda::Event handle) {
  return UnsafeApi("cudaEventQuery", [&] {
    const Event* event = UsableEvent(handle);
    return event == nullptr ? kInvalidResourceHandle : Query(event->clock);
  });
}

Error EventDestroy(cuda::Event handle) {
  return Api("cudaEventDestroy", [&] {
    Event* event = UsableEvent(handle);
    if (event == nullptr) return kInvalidResourceHandle;
    *event = {.destroyed = true};
    return kSuccess;
  });
}

}  // namespace

DOUBLE_EXPORT(cuda, GetDeviceCount, true)
DOUBLE_EXPORT(cuda, SetDevice, true)
DOUBLE_EXPORT(cuda, GetDevice, true)
DOUBLE_EXPORT(cuda, DeviceGetPCIBusId, true)
DOUBLE_EXPORT(cuda, GetErrorString, true)
DOUBLE_EXPORT(cuda, GetLastError, true)
DOUBLE_EXPORT(cuda, RuntimeGetVersion, true)
DOUBLE_EXPORT(cuda, Malloc, true)
DOUBLE_EXPORT(cuda, Free, true)
DOUBLE_EXPORT(cuda, MallocHost, true)
DOUBLE_EXPORT(cuda, FreeHost, true)
DOUBLE_EXPORT(cuda, MemcpyAsync, true)
DOUBLE_EXPORT(cuda, PointerGetAttributes, true)
DOUBLE_EXPORT(cuda, StreamCreateWithFlags, true)
DOUBLE_EXPORT(cuda, StreamDestroy, true)
DOUBLE_EXPORT(cuda, StreamQuery, true)
DOUBLE_EXPORT(cuda, StreamWaitEvent, true)
DOUBLE_EXPORT(cuda, StreamIsCapturing, true)
DOUBLE_EXPORT(cuda, StreamBeginCapture, true)
DOUBLE_EXPORT(cuda, StreamEndCapture, true)
DOUBLE_EXPORT(cuda, GraphDestroy, true)
DOUBLE_EXPORT(cuda, ThreadExchangeStreamCaptureMode, true)
DOUBLE_EXPORT(cuda, EventCreateWithFlags, true)
DOUBLE_EXPORT(cuda, EventRecord, true)
DOUBLE_EXPORT(cuda, EventQuery, true)
DOUBLE_EXPORT(cuda, EventDestroy, true)

}  // namespace muster::doubles
