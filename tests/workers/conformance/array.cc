#include "tests/workers/conformance/array.h"

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stdexcept>
#include <thread>
#include <utility>

#include "tests/workers/conformance/suite.h"
#include "worker/nccl/abi/cuda.h"

namespace muster::conformance {
namespace {

// In elements. An odd number leaves buffers no more aligned than they must be.
constexpr size_t kGuard = 3;
constexpr std::byte kFiller{0xa5};

// From the CUDA runtime that the library has loaded.
void* CudaSymbol(const char* name) {
  static void* const runtime = [] {
    for (const char* file :
         {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"}) {
      if (void* handle = dlopen(file, RTLD_NOW | RTLD_NOLOAD)) return handle;
    }
    throw std::runtime_error("no CUDA runtime is loaded");
  }();
  return dlsym(runtime, name);
}

#define CUDA(Name) reinterpret_cast<cuda::Name##Fn*>(CudaSymbol("cuda" #Name))

void Require(cuda::Error error) {
  if (error != cuda::Error::kSuccess) {
    throw std::runtime_error(CUDA(GetErrorString)(error));
  }
}

void Wait(void* stream) {
  using std::chrono::steady_clock;
  const auto deadline = steady_clock::now() + std::chrono::minutes(1);
  while (true) {
    const auto state = CUDA(StreamQuery)(static_cast<cuda::Stream>(stream));
    if (state != cuda::Error::kNotReady || steady_clock::now() > deadline) {
      return Require(state);
    }
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

void Copy(void* to, const void* from, size_t bytes, void* stream) {
  Require(CUDA(MemcpyAsync)(to, from, bytes, cuda::MemcpyKind::kDefault,
                            static_cast<cuda::Stream>(stream)));
}

// Released after the work on `stream`.
std::shared_ptr<std::byte> Allocate(cuda::MallocFn* allocate,
                                    cuda::FreeFn* release, size_t bytes,
                                    void* stream) {
  void* memory = nullptr;
  Require(allocate(&memory, bytes));
  return {static_cast<std::byte*>(memory), [release, stream](void* unused) {
            Wait(stream);
            release(unused);
          }};
}

Stream& TheMainStream() {
  static Stream* const stream = new Stream;
  return *stream;
}

}  // namespace

Stream NewStream() {
  if (Memory() == MUSTER_HOST) return nullptr;
  cuda::Stream stream = nullptr;
  Require(CUDA(StreamCreateWithFlags)(&stream, cuda::kStreamNonBlocking));
  return {stream, CUDA(StreamDestroy)};
}

bool Capture(const Stream& stream, const std::function<void()>& steps) {
  auto* const handle = static_cast<cuda::Stream>(stream.get());
  Require(CUDA(StreamBeginCapture)(handle, cuda::CaptureMode::kGlobal));
  steps();
  cuda::Graph graph = nullptr;
  return CUDA(StreamEndCapture)(handle, &graph) == cuda::Error::kSuccess &&
         CUDA(GraphDestroy)(graph) == cuda::Error::kSuccess;
}

void* MainStream() { return TheMainStream().get(); }

void SetMainStream(Stream stream) { TheMainStream() = std::move(stream); }

Array::Array(muster_dtype dtype, size_t count, void* stream)
    : buffer_{nullptr, count, dtype, Memory()}, stream_(stream) {
  if (Memory() == MUSTER_GPU) {
    host_ = Allocate(CUDA(MallocHost), CUDA(FreeHost), bytes(), stream);
    device_ = Allocate(CUDA(Malloc), CUDA(Free), bytes(), stream);
  } else {
    host_ = {new std::byte[bytes()], std::default_delete<std::byte[]>()};
  }
  std::fill_n(host_.get(), bytes(), kFiller);
  if (count == 0) return;
  buffer_.data =
      (device_ ? device_ : host_).get() + kGuard * TypeOf(dtype).size;
}

Array::Array(muster_dtype dtype, const Values& values, void* stream)
    : Array(dtype, values.size(), stream) {
  const Type& type = TypeOf(dtype);
  for (size_t i = 0; i < values.size(); ++i) {
    type.store(values[i], host_.get() + (kGuard + i) * type.size);
  }
  Upload();
}

Array Array::Blank(muster_dtype dtype, size_t count) {
  Array array(dtype, count, MainStream());
  array.Upload();
  return array;
}

size_t Array::bytes() const {
  return (buffer_.count + 2 * kGuard) * TypeOf(buffer_.dtype).size;
}

void Array::Upload() {
  if (device_) Copy(device_.get(), host_.get(), bytes(), stream_);
}

muster_buffer Array::Slice(size_t first, size_t count) const {
  auto* data = static_cast<std::byte*>(buffer_.data);
  return {data + first * TypeOf(buffer_.dtype).size, count, buffer_.dtype,
          buffer_.memory};
}

void Array::CopyFrom(const Array& other) {
  Copy(device_.get(), other.device_.get(), bytes(), stream_);
}

testing::AssertionResult Array::Holds(const Values& wanted,
                                      double tolerance) const {
  if (device_) {
    Copy(host_.get(), device_.get(), bytes(), stream_);
    Wait(stream_);
  }
  if (wanted.size() != buffer_.count) {
    return testing::AssertionFailure() << "the test wants another size";
  }
  const Type& type = TypeOf(buffer_.dtype);
  const size_t guard = kGuard * type.size;
  for (size_t i = 0; i < guard; ++i) {
    if (host_.get()[i] != kFiller || host_.get()[bytes() - 1 - i] != kFiller) {
      return testing::AssertionFailure() << "a write went beyond the buffer";
    }
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    const Value got = type.load(host_.get() + guard + i * type.size);
    if (got == wanted[i] || std::abs(got - wanted[i]) <= tolerance) continue;
    return testing::AssertionFailure()
           << "element " << i << " of " << wanted.size() << " is " << got
           << ", not " << wanted[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace muster::conformance
