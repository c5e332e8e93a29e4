#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/cuda_libraries.h"
#include "common/status_macros.h"
#include "muster/muster.h"
#include "worker/check/arithmetic.h"
#include "worker/check/workload.h"

namespace muster::check {
namespace {

// Many times what any GPU holds at once, so that all its parts get work.
constexpr unsigned kBlocks = 4096;
// Long enough for an idle GPU to raise its clock.
constexpr float kTestMilliseconds = 200;
constexpr int kMostLaunches = 200;
constexpr std::chrono::seconds kLaunchLimit(30);

// Values of CUresult.
constexpr int kJitCompilerNotFound = 221;
constexpr int kJitDisabled = 223;
constexpr int kNotReady = 600;

class Driver {
 public:
  explicit Driver(void* library) : library_(library) {}

  // The arguments must have exactly the sizes that cuda.h declares. Returns
  // Unimplemented if the driver lacks the means for this test, and Unavailable
  // for "not ready".
  template <typename... Arguments>
  absl::Status operator()(const char* name, Arguments... arguments) const {
    void* function = dlsym(library_, name);
    if (function == nullptr) {
      return absl::UnimplementedError(absl::StrCat("the driver lacks ", name));
    }
    const int error =
        reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
    if (error == 0) return absl::OkStatus();
    if (error == kNotReady) return absl::UnavailableError("not ready");
    if (error == kJitCompilerNotFound || error == kJitDisabled) {
      return absl::UnimplementedError(
          "the driver's PTX compiler is missing or turned off");
    }
    return absl::InternalError(
        absl::StrCat(name, " failed: ", Describe(error), " (", error, ")"));
  }

 private:
  const char* Describe(int error) const {
    const char* text = nullptr;
    if (void* function = dlsym(library_, "cuGetErrorString")) {
      reinterpret_cast<int (*)(int, const char**)>(function)(error, &text);
    }
    return text == nullptr ? "unknown error" : text;
  }

  void* const library_;
};

absl::Status AwaitEvent(const Driver& cu, void* event) {
  const auto deadline = std::chrono::steady_clock::now() + kLaunchLimit;
  while (std::chrono::steady_clock::now() < deadline) {
    absl::Status status = cu("cuEventQuery", event);
    if (!absl::IsUnavailable(status)) return status;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return absl::DeadlineExceededError(absl::StrCat(
      "a short kernel did not end within ", kLaunchLimit.count(), "s"));
}

absl::Status Launch(const Driver& cu, void* kernel, DeviceFigures& gpu) {
  std::vector<uint32_t> results(size_t{kBlocks} * kLanes);
  const size_t bytes = std::span(results).size_bytes();
  uint64_t out = 0;
  uint32_t steps = kSteps;
  void* parameters[] = {&out, &steps};
  void* const stream = nullptr;
  void* start = nullptr;
  void* end = nullptr;
  RETURN_IF_ERROR(cu("cuMemAlloc_v2", &out, bytes));
  RETURN_IF_ERROR(cu("cuEventCreate", &start, 0U));
  RETURN_IF_ERROR(cu("cuEventCreate", &end, 0U));
  float total = 0;
  for (int i = 0; i < kMostLaunches && total < kTestMilliseconds; ++i) {
    RETURN_IF_ERROR(cu("cuMemsetD32_v2", out, 0U, results.size()));
    RETURN_IF_ERROR(cu("cuEventRecord", start, stream));
    RETURN_IF_ERROR(cu("cuLaunchKernel", kernel, kBlocks, 1U, 1U, kLanes, 1U,
                       1U, 0U, stream, &parameters[0],
                       static_cast<void**>(nullptr)));
    RETURN_IF_ERROR(cu("cuEventRecord", end, stream));
    RETURN_IF_ERROR(AwaitEvent(cu, end));
    float milliseconds = 0;
    RETURN_IF_ERROR(cu("cuEventElapsedTime", &milliseconds, start, end));
    RETURN_IF_ERROR(cu("cuMemcpyDtoH_v2", results.data(), out, bytes));
    for (size_t at = 0; at < results.size(); at += kLanes) {
      if (!IsRight(std::span(results).subspan(at).first<kLanes>())) {
        gpu.correct = false;
      }
    }
    gpu.operations_per_second =
        std::max(gpu.operations_per_second,
                 kBlocks * kOperationsPerBlock * 1000 / milliseconds);
    total += milliseconds;
  }
  RETURN_IF_ERROR(cu("cuEventDestroy_v2", start));
  RETURN_IF_ERROR(cu("cuEventDestroy_v2", end));
  return cu("cuMemFree_v2", out);
}

// Frees nothing after an error, since that waits for a GPU that may be stuck.
absl::Status Measure(DeviceFigures& gpu) {
  int index = 0;
  if (muster_device(&index) != MUSTER_OK) {
    return absl::InternalError(muster_last_error());
  }
  absl::StrAppend(&gpu.name, " ", index);
  ASSIGN_OR_RETURN(void* library, OpenCudaDriver());
  const Driver cu(library);
  int device = 0;
  char model[256] = {};
  RETURN_IF_ERROR(cu("cuInit", 0U));
  RETURN_IF_ERROR(cu("cuDeviceGet", &device, index));
  RETURN_IF_ERROR(cu("cuDeviceGetName", &model[0], int{sizeof model}, device));
  gpu.model = model;
  // It stays retained, as the collectives use it next.
  void* context = nullptr;
  RETURN_IF_ERROR(cu("cuDevicePrimaryCtxRetain", &context, device));
  RETURN_IF_ERROR(cu("cuCtxSetCurrent", context));
  void* module = nullptr;
  void* kernel = nullptr;
  RETURN_IF_ERROR(cu("cuModuleLoadData", &module, &kKernelPtx[0]));
  RETURN_IF_ERROR(cu("cuModuleGetFunction", &kernel, module, &kKernelName[0]));
  RETURN_IF_ERROR(Launch(cu, kernel, gpu));
  return cu("cuModuleUnload", module);
}

}  // namespace

DeviceFigures MeasureGpu() {
  DeviceFigures gpu = {.name = "GPU"};
  const absl::Status status = Measure(gpu);
  (absl::IsUnimplemented(status) ? gpu.why_untested : gpu.problem) =
      std::string(status.message());
  return gpu;
}

}  // namespace muster::check
